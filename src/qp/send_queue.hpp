#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "qp/cq.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail {

/// Owns send WQEs in posting order: first the WQEs in flight, then the unsent WQEs.
class WqeList : NonMovable {
 public:
  WqeList() = default;
  ~WqeList() {
    while (take_oldest() != nullptr) {
    }
  }

  void add(Wqe::Owner wqe) noexcept { unsent_.push_back(*wqe.release()); }

  /// Moves all WQEs of `later` to the end of this list, and marks them as unsent.
  void append(WqeList& later) noexcept {
    unsent_.splice(later.in_flight_);
    unsent_.splice(later.unsent_);
  }

  [[nodiscard]] bool empty() const noexcept { return in_flight_.empty() && unsent_.empty(); }
  [[nodiscard]] Wqe* oldest_in_flight() const noexcept { return in_flight_.first(); }
  [[nodiscard]] Wqe* next_to_send() const noexcept { return unsent_.first(); }
  [[nodiscard]] Wqe* after(const Wqe& unsent) const noexcept { return unsent_.after(unsent); }
  [[nodiscard]] const List<Wqe>& in_flight() const noexcept { return in_flight_; }
  void note_sent() noexcept { in_flight_.push_back(*unsent_.pop_front()); }

  /// Marks the WQEs in flight as unsent, so that they are retransmitted.
  void rewind() noexcept {
    in_flight_.splice(unsent_);
    unsent_.splice(in_flight_);
  }

  /// Null if the list is empty.
  Wqe::Owner take_oldest() noexcept {
    return take_first(in_flight_.empty() ? unsent_ : in_flight_);
  }

 private:
  List<Wqe> in_flight_;
  List<Wqe> unsent_;
};

/// A QP's send queue: its WQEs, and the count of the slots that posted WQEs occupy.
class SendQueue : public WqeList {
 public:
  explicit SendQueue(std::uint32_t capacity) noexcept : capacity_(capacity) {}

  /// Takes `count` slots for posted WQEs, or throws `queue_full`.
  void take_slots(std::size_t count);

  // A completed WQE keeps its slot until its own completion, or a later one, is polled or delivered
  // to a task.
  void note_completed() noexcept { ++completed_; }
  Cq::SqSlots take_completed_slots() noexcept {
    return {.taken = &taken_, .count = std::exchange(completed_, 0)};
  }

  /// Frees all slots. The queue must be empty, and no completion may refer to it.
  void free_slots() noexcept { taken_ = completed_ = 0; }

 private:
  std::uint32_t capacity_;
  std::uint32_t taken_ = 0;
  std::uint32_t completed_ = 0;
};

}  // namespace verbline::detail
