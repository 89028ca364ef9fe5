#include "transport/link_driver.hpp"

#include <chrono>
#include <exception>
#include <utility>

namespace verbline::detail {
namespace {

/// Normally the link reports the end of the peer's process itself, after delivering all its frames.
/// It does not if a forked child of the peer holds the socket, so the driver breaks the link this
/// long after the exit.
constexpr std::chrono::milliseconds grace_after_exit(20);

/// A link is trimmed once it has been parked for between this long and twice this long.
constexpr std::chrono::seconds trim_delay(1);

}  // namespace

LinkDriver::LinkDriver(Loop& loop, EstablishedLink& established_link)
    : loop_(&loop),
      link_(std::move(established_link.link)),
      traits_(link_->traits()),
      tx_queue_(link_.get()),
      process_(std::move(established_link.process)) {
  poll_cost_ = traits_.poll_cost;
  link_->attach(loop, *this);
  trim_timer_.emplace(loop, *this);
  if (process_ != nullptr) {
    watch(loop.events(), process_->exit_fd(), EPOLLIN, WatchKind::link);
  }
  stay_awake();
}

std::size_t LinkDriver::poll() {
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
    // Send responses before any task runs, because a task might block the loop or end the program.
    return dirty_ ? done + send_pending() : done;
  } catch (const std::exception&) {
    break_on_exception();
    return 1;
  }
}

void LinkDriver::flush() {
  try {
    if (dirty_) {
      send_pending();
    }
  } catch (const std::exception&) {
    break_on_exception();
  }
}

std::size_t LinkDriver::send_pending() {
  const std::size_t before = tx_queue_.frames_sent();
  tx_queue_.refill();
  bool drained = false;
  do {
    dirty_ = false;
    tx_queue_.begin_round();
    produce();
    drained = link_->flush();
    // `produce` has served every `want_to_send` up to this point.
    dirty_ = false;
    on_flushed(drained && !tx_queue_.has_control());
    if (!has_link()) {
      return 1;
    }
    // Flushing makes room in a buffered link.
  } while (drained && traits_.buffered && tx_queue_.was_refused() && !tx_queue_.is_spent());
  const bool is_full = !dirty_ && (!drained || (tx_queue_.was_refused() && !traits_.buffered));
  stalls_ += is_full && (!short_of_room_ || tx_queue_.frames_sent() != before) ? 1U : 0U;
  short_of_room_ = is_full;
  dirty_ |= !drained || tx_queue_.was_refused() || tx_queue_.is_spent();
  if (!dirty_ || short_of_room_) {
    Hook<Flushing>::unlink();
  }
  stay_awake();
  return tx_queue_.frames_sent() - before;
}

bool LinkDriver::try_park() {
  if (working_ || peer_is_dead_ || (dirty_ && !short_of_room_) || !link_->try_park(dirty_)) {
    return false;
  }
  was_active_ = trim_timer_->is_running();
  if (!dirty_ && link_->has_trimmable_memory()) {
    trim_timer_->start(trim_delay);
  }
  return true;
}

void LinkDriver::on_trim_timer() {
  if (is_active() || dirty_) {
    return;
  }
  if (std::exchange(was_active_, false)) {
    trim_timer_->start(trim_delay);
  } else {
    link_->trim();
    on_trimmed();
  }
}

bool LinkDriver::on_activity() noexcept {
  const bool was_parked = !is_active();
  stay_awake();
  return was_parked;
}

bool LinkDriver::on_event(std::uint32_t /*events*/) {
  unwatch();
  grace_.emplace(*loop_, *this).start(grace_after_exit);
  return on_activity();
}

void LinkDriver::break_after(Clock::duration delay) {
  // A forked child must not start a timer, because it shares the loop's timer fd with its parent.
  if (!grace_ && !generation_.forked()) {
    grace_.emplace(*loop_, *this).start(delay);
  }
}

void LinkDriver::on_grace_over() {
  peer_is_dead_ = true;
  stay_awake();
}

void LinkDriver::break_on_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    on_broken(error);
  } catch (const std::exception& error) {
    on_broken(system_error(error.what(), ENOMEM));
  }
}

void LinkDriver::hang_up() noexcept {
  if (!has_link()) {
    return;
  }
  if (!generation_.forked()) {
    link_->flush();
    tx_queue_.begin_round();
    link_->flush();
  }
  tx_queue_.close();
  rx_state_.discard_rest();
  link_.reset();
  unwatch();
  process_.reset();
  grace_.reset();
  trim_timer_.reset();
  dirty_ = working_ = false;
  Loop::retire(*this);
}

}  // namespace verbline::detail
