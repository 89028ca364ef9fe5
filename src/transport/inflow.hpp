#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <verbline/bytes.hpp>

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
      copy_bytes(room.data(), more.first(count));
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
