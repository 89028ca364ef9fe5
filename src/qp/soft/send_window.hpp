#pragma once

#include <algorithm>
#include <cstdint>

#include "qp/wqe.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// Decides whether a requester may send a message, or must first ask for credits.
///
/// Sending without a credit saves a round trip. But if the message finds no receive WQE, it and all
/// later requests have to be retransmitted. So such messages are limited to a window of bytes. The
/// window grows by a sixteenth of the acknowledged bytes, and shrinks by the bytes that an RNR NAK
/// discards, which bounds the wasted bandwidth.
class SendWindow {
 public:
  [[nodiscard]] bool allows(const Wqe& wqe) const noexcept {
    return room_ >= cost_of(wqe) || credits_ != 0 || !takes_receive(wqe.opcode);
  }

  void on_sent(const Wqe& wqe) noexcept {
    room_ -= cost_of(wqe);
    if (credits_ != 0 && takes_receive(wqe.opcode)) {
      --credits_;
    }
  }

  void on_acked(const Wqe& wqe) noexcept {
    const std::int64_t cost = cost_of(wqe);
    room_ = std::min(room_ + cost + (cost >> 4U), max_room);
  }

  /// None of the requests in flight will be acknowledged.
  void on_rnr_nak(bool lacks_receive) noexcept {
    credits_ = 0;
    room_ = std::max(room_, lacks_receive ? -max_room : initial_room);
  }

  void set_credits(std::uint64_t count) noexcept { credits_ = count; }

 private:
  static constexpr std::int64_t initial_room = 512;
  static constexpr std::int64_t max_room = 64 * mib;
  static constexpr std::int64_t request_overhead = 64;

  static std::int64_t cost_of(const Wqe& wqe) noexcept {
    return request_overhead +
           (carries_data(wqe.opcode) ? static_cast<std::int64_t>(wqe.length) : 0);
  }

  std::int64_t room_ = initial_room;
  std::uint64_t credits_ = 0;
};

}  // namespace verbline::detail
