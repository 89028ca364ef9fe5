#include "transport/tcp/send_burst.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "net/tcp_socket.hpp"

namespace verbline::detail::tcp {
namespace {

/// A write that comes later than this is a lone message.
constexpr std::chrono::microseconds max_gap(20);

/// The end of a burst can be held back for one round trip, so a distant peer gets no bursts.
constexpr std::chrono::milliseconds max_round_trip(1);

constexpr std::chrono::microseconds max_read_pause(32);
constexpr int burst_age_per_pause = 8;

}  // namespace

SendBurst::SendBurst(const Fd& socket, std::chrono::microseconds round_trip) noexcept
    : socket_(&socket), has_short_round_trip_(round_trip <= max_round_trip) {}

void SendBurst::before_write(Clock::time_point now) noexcept {
  if (writes_ != 0 && now - last_write_ > max_gap) {
    end();
  }
}

void SendBurst::after_write(std::uint16_t marks, Clock::time_point now) noexcept {
  has_written_since_poll_ = true;
  if (writes_ < min_writes) {
    writes_ += has_short_round_trip_ ? 1U : 0U;
  } else if (!is_nagle_on_ && (marks & mark::in_burst) != 0) {
    is_nagle_on_ = true;
    set_nagle(*socket_, true);
  }
  if (is_nagle_on_ && is_readable(*socket_)) {
    end();
  }
  last_write_ = now;
}

bool SendBurst::on_poll() noexcept {
  if (!std::exchange(has_written_since_poll_, false)) {
    end();
  }
  return !is_nagle_on_;
}

void SendBurst::end() noexcept {
  writes_ = 0;
  if (std::exchange(is_nagle_on_, false)) {
    set_nagle(*socket_, false);
  }
}

void BurstReadPacer::note_read() noexcept {
  const Clock::time_point now = Clock::now();
  if (now - next_read_ > max_gap) {
    began_ = now;
  }
  next_read_ =
      now + std::min<Clock::duration>((now - began_) / burst_age_per_pause, max_read_pause);
}

}  // namespace verbline::detail::tcp
