#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "qp/cq.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail {

/// Requests in their order: those that are out, then those that are not. It owns them.
class WqeList : NonMovable {
 public:
  WqeList() = default;
  ~WqeList() {
    while (take_oldest() != nullptr) {
    }
  }

  void add(Wqe::Owner wqe) noexcept { unsent_.push_back(*wqe.release()); }

  /// Moves all of `later` to the end of this line, as not sent.
  void append(WqeList& later) noexcept {
    unsent_.splice(later.out_);
    unsent_.splice(later.unsent_);
  }

  [[nodiscard]] bool empty() const noexcept { return out_.empty() && unsent_.empty(); }
  [[nodiscard]] Wqe* oldest_out() const noexcept { return out_.first(); }
  [[nodiscard]] Wqe* next_to_send() const noexcept { return unsent_.first(); }
  [[nodiscard]] Wqe* after(const Wqe& unsent) const noexcept { return unsent_.after(unsent); }
  [[nodiscard]] const List<Wqe>& out() const noexcept { return out_; }
  void note_sent() noexcept { out_.push_back(*unsent_.pop_front()); }

  /// Has all that are out sent again.
  void rewind() noexcept {
    out_.splice(unsent_);
    unsent_.splice(out_);
  }

  /// Null if it is empty.
  Wqe::Owner take_oldest() noexcept { return take_first(out_.empty() ? unsent_ : out_); }

 private:
  List<Wqe> out_;
  List<Wqe> unsent_;
};

/// A queue pair's requests, and the places that the posted ones take.
class SendQueue : public WqeList {
 public:
  explicit SendQueue(std::uint32_t capacity) noexcept : capacity_(capacity) {}

  /// Takes all `count` of `posted`, or throws `queue_full`.
  void post(WqeList& posted, std::size_t count);

  // A request that has ended keeps its place until a completion is polled or given to a task.
  void note_ended() noexcept { ++ended_; }
  Cq::SqSlots slots_of_ended() noexcept {
    return {.taken = &taken_, .count = std::exchange(ended_, 0)};
  }

  /// It is empty, and no completion refers to it any more.
  void free_slots() noexcept { taken_ = ended_ = 0; }

 private:
  std::uint32_t capacity_;
  std::uint32_t taken_ = 0;
  std::uint32_t ended_ = 0;
};

}  // namespace verbline::detail
