#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "transport/link.hpp"
#include "util/fifo.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {

/// The transmit queue of a link. Frames are sent in the order in which they are accepted. Control
/// frames are always accepted. Other frames are accepted only while the link has room and the byte
/// allowance is not used up.
class TxQueue {
 public:
  static constexpr std::size_t max_control = 48;

  explicit TxQueue(Link* link) noexcept : link_(link), sealed_(link == nullptr) {}

  /// A caller that sends control frames in response to a peer must bound how many can be queued.
  void control(FrameHeader header, Bytes payload);

  /// Sends a frame at once, outside any round, if no control frame is queued and the link has room.
  /// The link must not be `buffered`.
  bool send_now(FrameHeader header, Bytes payload) {
    return waiting_.empty() && link_->put(header, payload);
  }

  /// `reserve` for a small frame, inside or outside a round. Null if the frame would have to wait.
  std::byte* reserve_control(std::size_t size) {
    return sealed_ || !waiting_.empty() ? nullptr : link_->reserve(size);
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

  /// Seals the queue, drops the queued frames and clears the pointer to the link.
  void close() noexcept;

  [[nodiscard]] bool has_control() const noexcept { return !waiting_.empty(); }

  // In a *round*, each protocol is asked once for its frames, and then the link is flushed.

  void refill() noexcept { allowance_ = allowance; }

  /// Sends the queued control frames, as far as the link has room.
  void begin_round();

  /// These are as in `Link`.
  bool gather(FrameHeader header, std::span<const Bytes> parts);
  bool put(FrameHeader header, Bytes payload = {}) { return gather(header, {&payload, 1}); }
  bool put_latest(FrameHeader header) {
    return is_open() && (link_->put_latest(header) || put(header));
  }
  std::byte* reserve(std::size_t size);
  void commit(FrameHeader header);

  [[nodiscard]] bool is_open() const noexcept { return !sealed_ && !refused_ && !is_spent(); }
  [[nodiscard]] bool was_refused() const noexcept { return refused_; }
  [[nodiscard]] bool is_spent() const noexcept { return allowance_ <= 0; }

  /// The number of frames sent, apart from those of `send_now`.
  [[nodiscard]] std::size_t frames_sent() const noexcept { return frames_sent_; }

 private:
  /// How many bytes are sent before the loop turns to other work.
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
