#include "transport/channel.hpp"

#include <chrono>
#include <exception>
#include <utility>

namespace verbline::detail {
namespace {

/// As a rule the link ends with the peer's process, after all that it carried. It does not if a
/// forked child holds the socket, so it gets this long.
constexpr std::chrono::milliseconds grace_after_exit(20);

/// A link gives its spare memory back once it has been parked for between this long and twice that.
constexpr std::chrono::seconds rest(1);

}  // namespace

Channel::Channel(Loop& loop, Wire& wire)
    : loop_(&loop),
      link_(std::move(wire.link)),
      traits_(link_->traits()),
      output_(link_.get()),
      process_(std::move(wire.process)) {
  poll_cost_ = traits_.poll_cost;
  link_->attach(loop, *this);
  rest_.emplace(loop, *this);
  if (process_ != nullptr) {
    watch(loop.events(), process_->exit_fd(), EPOLLIN, For::link);
  }
  stay_awake();
}

std::size_t Channel::poll() {
  try {
    std::size_t done = link_->poll();
    if (done != 0) {
      on_polled();
    } else if (peer_is_dead_) [[unlikely]] {
      throw make_error(Errc::peer_lost, "its process ended");
    }
    if (working_ && has_link()) [[unlikely]] {
      working_ = work();
      done += working_ ? 1 : 0;
    }
    // Answers leave before any task runs, which might keep the loop waiting or end the program.
    return dirty_ ? done + pump() : done;
  } catch (const std::exception&) {
    break_off();
    return 1;
  }
}

void Channel::flush() {
  try {
    if (dirty_) {
      pump();
    }
  } catch (const std::exception&) {
    break_off();
  }
}

std::size_t Channel::pump() {
  const std::size_t before = output_.frames_sent();
  output_.refill();
  bool drained = false;
  do {
    dirty_ = false;
    output_.begin_round();
    produce();
    drained = link_->flush();
    // What was asked for up to here has had its chance.
    dirty_ = false;
    on_flushed(drained && !output_.has_control());
    if (!has_link()) {
      return 1;
    }
    // Flushing makes room in a buffered link.
  } while (drained && traits_.buffered && output_.was_refused() && !output_.is_spent());
  const bool is_full = !dirty_ && (!drained || (output_.was_refused() && !traits_.buffered));
  stalls_ += is_full && (!short_of_room_ || output_.frames_sent() != before) ? 1U : 0U;
  short_of_room_ = is_full;
  dirty_ |= !drained || output_.was_refused() || output_.is_spent();
  if (!dirty_ || short_of_room_) {
    Hook<Flushing>::unlink();
  }
  stay_awake();
  return output_.frames_sent() - before;
}

bool Channel::try_park() {
  if (working_ || peer_is_dead_ || (dirty_ && !short_of_room_) || !link_->try_park(dirty_)) {
    return false;
  }
  has_stirred_ = rest_->is_running();
  if (!dirty_ && link_->is_swollen()) {
    rest_->start(rest);
  }
  return true;
}

void Channel::on_rest_over() {
  if (is_active() || dirty_) {
    return;
  }
  if (std::exchange(has_stirred_, false)) {
    rest_->start(rest);
  } else {
    link_->shrink();
    on_rested();
  }
}

bool Channel::on_activity() noexcept {
  const bool news = !is_active();
  stay_awake();
  return news;
}

bool Channel::on_event(std::uint32_t /*events*/) {
  unwatch();
  grace_.emplace(*loop_, *this).start(grace_after_exit);
  return on_activity();
}

void Channel::give_up_after(Clock::duration delay) {
  // A forked child shares the loop's alarm with its parent.
  if (!grace_ && !origin_.forked()) {
    grace_.emplace(*loop_, *this).start(delay);
  }
}

void Channel::on_grace_over() {
  peer_is_dead_ = true;
  stay_awake();
}

void Channel::break_off() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    on_broken(error);
  } catch (const std::exception& error) {
    on_broken(system_error(error.what(), ENOMEM));
  }
}

void Channel::hang_up() noexcept {
  if (!has_link()) {
    return;
  }
  if (!origin_.forked()) {
    link_->flush();
    output_.begin_round();
    link_->flush();
  }
  output_.close();
  inflow_.discard_rest();
  link_.reset();
  unwatch();
  process_.reset();
  grace_.reset();
  rest_.reset();
  dirty_ = working_ = false;
  Loop::retire(*this);
}

}  // namespace verbline::detail
