#pragma once

#include <cstdint>
#include <optional>
#include <verbline/detail/requests.hpp>

#include "runtime/loop.hpp"

namespace verbline::detail {

/// Notices that a peer has sent nothing for half a second although frames are due from it, as when
/// its process is stopped. Receives then go to other peers' messages, and a `close` tells the peer
/// that it is waiting. A stall never ends the connection.
class StallDetector : NonMovable {
 public:
  explicit StallDetector(Connection& connection) noexcept : connection_(&connection) {}

  /// While the detector is disabled, the peer never counts as stalled.
  void enable();
  void disable() noexcept {
    timer_.reset();
    silent_ticks_ = 0;
  }

  [[nodiscard]] bool is_stalled() const noexcept { return silent_ticks_ >= ticks_to_stall; }

  /// Frames are due from the peer now.
  void watch();

  /// Frames have arrived, or a bulk copy has made progress.
  void note_activity() {
    if (silent_ticks_ != 0) [[unlikely]] {
      restart();
    }
  }

 private:
  static constexpr std::uint8_t ticks_to_stall = 3;

  void restart();
  void on_tick();

  Connection* connection_;
  std::uint8_t silent_ticks_ = 0;
  std::optional<MemberTimer<StallDetector, &StallDetector::on_tick>> timer_;
};

}  // namespace verbline::detail
