#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "transport/link.hpp"
#include "util/fifo.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {

/// The way out of a link. Frames leave in the order in which they are accepted. Control frames are
/// always accepted, and others only while there is room and the present round has not had its fill.
class TxQueue {
 public:
  static constexpr std::size_t max_control = 48;

  explicit TxQueue(Link* link) noexcept : link_(link), sealed_(link == nullptr) {}

  /// Whoever calls this in answer to a peer must bound how many such frames can wait.
  void control(FrameHeader header, Bytes payload);

  /// Sends a frame at once, outside any round, if nothing is before it and there is room. The link
  /// is not a buffered one.
  bool send_now(FrameHeader header, Bytes payload) {
    return waiting_.empty() && link_->put(header, payload);
  }

  /// Accepts no more frames.
  void seal() noexcept { sealed_ = true; }
  [[nodiscard]] bool is_sealed() const noexcept { return sealed_; }

  /// Sends one more control frame after `seal`.
  void control_after_seal(FrameHeader header) {
    sealed_ = link_ == nullptr;
    control(header, {});
    sealed_ = true;
  }

  /// Forgets the link.
  void close() noexcept;

  [[nodiscard]] bool has_control() const noexcept { return !waiting_.empty(); }

  // A round is one visit to everything that has frames to send. The link is flushed after it.

  void refill() noexcept { allowance_ = allowance; }

  /// Sends the control frames that wait.
  void begin_round();

  /// These are as in `Link`.
  bool gather(FrameHeader header, std::span<const Bytes> parts);
  bool put(FrameHeader header, Bytes payload = {}) { return gather(header, {&payload, 1}); }
  std::byte* reserve(std::size_t size);
  void commit(FrameHeader header);

  [[nodiscard]] bool is_open() const noexcept { return !sealed_ && !refused_ && !is_spent(); }
  [[nodiscard]] bool was_refused() const noexcept { return refused_; }
  [[nodiscard]] bool is_spent() const noexcept { return allowance_ <= 0; }

  /// Rises with each frame.
  [[nodiscard]] std::size_t frames_sent() const noexcept { return frames_sent_; }

 private:
  /// How many bytes go out before the loop turns to something else.
  static constexpr std::ptrdiff_t allowance = 1 * mib;

  struct Control {
    FrameHeader header;
    std::array<std::byte, max_control> payload{};
  };

  void count(FrameHeader header) noexcept {
    allowance_ -= static_cast<std::ptrdiff_t>(header.size + cache_line);
    ++frames_sent_;
  }

  Link* link_;
  Fifo<Control> waiting_;
  std::ptrdiff_t allowance_ = allowance;
  std::size_t frames_sent_ = 0;
  ForkGeneration generation_;
  bool refused_ = false;
  bool sealed_;
};

}  // namespace verbline::detail
