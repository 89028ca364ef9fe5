#pragma once

#include <chrono>
#include <cstdint>
#include <verbline/detail/scheduler.hpp>

#include "util/os/fd.hpp"

namespace verbline::detail::tcp {

/// Bits of `FrameHeader::reserved` on TCP.
namespace mark {
/// Later bytes may be held back until this frame has been acknowledged.
inline constexpr std::uint16_t in_burst = 1;
/// The frame is empty, and is not delivered. It carries an acknowledgement, or shifts the next
/// frame.
inline constexpr std::uint16_t filler = 2;
}  // namespace mark

/// Lets the kernel join the writes of a plain loop of sends into few packets.
///
/// A *burst* is a run of writes in quick succession, between which the loop never waits. During a
/// burst, Nagle's algorithm is on. The burst ends when the loop waits, which sends the rest at
/// once. If the program stops polling instead, the peer's acknowledgement makes the kernel send the
/// rest. So that no acknowledgement is delayed, the frames of a burst have `mark::in_burst`, from
/// before the first byte that can be held back.
///
/// If a process ends with unread input, the kernel resets the connection and drops the bytes that
/// it holds. So a write that finds input ends the burst. Input that arrives after the last write
/// carries the acknowledgement, unless it has crossed the burst's last packet on the way.
class SendBurst {
 public:
  SendBurst(const Fd& socket, std::chrono::microseconds round_trip) noexcept;

  /// The marks for the next frame.
  [[nodiscard]] std::uint16_t marks() const noexcept {
    return writes_ >= min_writes ? mark::in_burst : 0;
  }

  /// These two surround each write. `marks` are those of its last frame.
  void before_write(Clock::time_point now) noexcept;
  void after_write(std::uint16_t marks, Clock::time_point now) noexcept;

  /// Call this for each poll of the link. Returns whether the poll should read the socket. During a
  /// burst it need not, since the last write has looked for input.
  bool on_poll() noexcept;

  void end() noexcept;

 private:
  /// A header and a body, say, are sent without any delay.
  static constexpr std::uint32_t min_writes = 3;

  const Fd* socket_;
  Clock::time_point last_write_;
  std::uint32_t writes_ = 0;
  bool has_written_since_poll_ = false;
  bool is_nagle_on_ = false;
  bool has_short_round_trip_;
};

/// Spaces the reads of the peer's burst. Each read is acknowledged, which releases the next packet,
/// so fewer reads make fuller packets. The pause is a small part of the burst's age, so a short
/// burst is hardly delayed.
class BurstReadPacer {
 public:
  [[nodiscard]] bool is_read_due() const noexcept { return Clock::now() >= next_read_; }

  /// A read has brought frames with `mark::in_burst`.
  void note_read() noexcept;

 private:
  Clock::time_point began_;
  Clock::time_point next_read_;
};

}  // namespace verbline::detail::tcp
