#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <verbline/bytes.hpp>

#include "base/checked_copy.hpp"
#include "base/copy.hpp"

namespace verbline::detail {

/// Where a frame's payload goes.
class Landing {
 public:
  virtual ~Landing() = default;

  /// Room for the next bytes. If there is none, they are discarded.
  virtual MutableBytes space() = 0;

  /// Follows each `space` that gave room.
  virtual void placed(std::size_t count) = 0;

  virtual void frame_ended() = 0;

  /// The last room could not be written, and `placed` has been told of no bytes. Returns true if
  /// the landing fails only its request, and gives no more room for that.
  virtual bool on_fault() { return false; }

  /// Whether the last room may be written only by the kernel.
  [[nodiscard]] bool is_room_checked() const noexcept { return is_room_checked_; }

 protected:
  bool is_room_checked_ = false;
};

/// Leads a payload that may arrive bit by bit to its landing.
class Inflow {
 public:
  /// With no landing, the payload is discarded.
  void begin(Landing* landing, std::size_t size, Bytes start) {
    landing_ = landing;
    left_ = size;
    deliver(start);
  }

  void deliver(Bytes more) {
    left_ -= more.size();
    while (!more.empty() && landing_ != nullptr) {
      const MutableBytes room = landing_->space();
      const std::size_t count = std::min(room.size(), more.size());
      if (count == 0) {
        break;
      }
      if (!landing_->is_room_checked()) [[likely]] {
        copy_bytes(room.data(), more.first(count));
      } else if (!checked_copy(room.data(), more.first(count))) {
        landing_->placed(0);
        landing_->on_fault();
        break;
      }
      landing_->placed(count);
      more = more.subspan(count);
    }
    end_if_whole();
  }

  MutableBytes space() {
    const MutableBytes room = landing_ != nullptr ? landing_->space() : MutableBytes();
    lent_ = !room.empty();
    return room;
  }

  void placed(std::size_t count) {
    if (lent_) {
      landing_->placed(count);
    }
    left_ -= count;
    end_if_whole();
  }

  /// As `Landing::on_fault`.
  bool fault() { return landing_ != nullptr && landing_->on_fault(); }

  void discard_rest() noexcept { landing_ = nullptr; }

 private:
  void end_if_whole() {
    if (left_ == 0 && landing_ != nullptr) {
      std::exchange(landing_, nullptr)->frame_ended();
    }
  }

  Landing* landing_ = nullptr;
  std::size_t left_ = 0;
  bool lent_ = false;
};

}  // namespace verbline::detail
