#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <verbline/bytes.hpp>

#include "util/copy.hpp"
#include "util/os/checked_copy.hpp"

namespace verbline::detail {

/// The destination of a frame's payload, which may arrive in several parts.
class RxSink {
 public:
  virtual ~RxSink() = default;

  /// The buffer for the next bytes. If it is empty, those bytes are discarded.
  virtual MutableBytes space() = 0;

  /// Follows each `space` that returned a buffer, with the number of bytes written to it.
  virtual void placed(std::size_t count) = 0;

  virtual void frame_ended() = 0;

  /// The buffer of the last `space` could not be written, and `placed` has been called with zero.
  /// Returns true if the sink fails only the request concerned, and returns no more space for it.
  virtual bool on_fault() { return false; }

  /// Whether the buffer of the last `space` must be written by the kernel, which reports a fault
  /// instead of raising a signal.
  [[nodiscard]] bool is_room_checked() const noexcept { return is_room_checked_; }

 protected:
  bool is_room_checked_ = false;
};

/// Tracks the payload of the frame that is being received, and copies each part of it to an
/// `RxSink`.
class RxState {
 public:
  /// Begins a payload of `size` bytes, whose first part is `start`. If `sink` is null, the payload
  /// is discarded.
  void begin(RxSink* sink, std::size_t size, Bytes start) {
    sink_ = sink;
    left_ = size;
    deliver(start);
  }

  void deliver(Bytes more) {
    left_ -= more.size();
    while (!more.empty() && sink_ != nullptr) {
      const MutableBytes room = sink_->space();
      const std::size_t count = std::min(room.size(), more.size());
      if (count == 0) {
        break;
      }
      if (!sink_->is_room_checked()) [[likely]] {
        copy_bytes(room.data(), more.first(count));
      } else if (!checked_copy(room.data(), more.first(count))) {
        sink_->placed(0);
        sink_->on_fault();
        break;
      }
      sink_->placed(count);
      more = more.subspan(count);
    }
    end_if_complete();
  }

  MutableBytes space() {
    const MutableBytes room = sink_ != nullptr ? sink_->space() : MutableBytes();
    sink_gave_space_ = !room.empty();
    return room;
  }

  [[nodiscard]] bool space_may_fault() const noexcept {
    return sink_ != nullptr && sink_->is_room_checked();
  }

  void placed(std::size_t count) {
    if (sink_gave_space_) {
      sink_->placed(count);
    }
    left_ -= count;
    end_if_complete();
  }

  /// As `RxSink::on_fault`.
  bool fault() { return sink_ != nullptr && sink_->on_fault(); }

  void discard_rest() noexcept { sink_ = nullptr; }

 private:
  void end_if_complete() {
    if (left_ == 0 && sink_ != nullptr) {
      std::exchange(sink_, nullptr)->frame_ended();
    }
  }

  RxSink* sink_ = nullptr;
  std::size_t left_ = 0;
  bool sink_gave_space_ = false;
};

}  // namespace verbline::detail
