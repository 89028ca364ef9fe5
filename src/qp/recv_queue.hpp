#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "qp/device.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail {

/// A QP's own receive queue, or the implementation of a `SharedReceiveQueue` (an SRQ).
class RecvQueue : public Counted {
 public:
  RecvQueue(Device& device, std::size_t capacity, std::uint32_t max_buffers) noexcept
      : device_(device),
        number_(device.new_number()),
        max_buffers_(max_buffers),
        capacity_(capacity) {}

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] bool empty() const noexcept { return wqes_.empty(); }
  [[nodiscard]] std::size_t count() const noexcept { return posted_ + awaited_; }
  [[nodiscard]] bool has_awaited() const noexcept { return awaited_ != 0; }

  /// Whether this is an SRQ whose public handle has been destroyed.
  [[nodiscard]] bool is_destroyed() const noexcept { return destroyed_; }

  /// Posts all of `requests`, or throws and posts none.
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(AwaitedReceive& awaited);

  /// Removes and returns the oldest WQE. Null if the queue is empty.
  Wqe::Owner take() { return wqes_.empty() ? nullptr : take(*wqes_.first()); }
  Wqe::Owner take(Wqe& receive);

  /// Puts back a WQE whose message did not arrive completely. A hardware queue can take the WQE
  /// only at its end.
  enum class Position : std::uint8_t { first, last };
  void put_back(Wqe::Owner receive, Position position = Position::first);

  [[nodiscard]] std::size_t limit() const noexcept { return limit_; }
  void set_limit(std::size_t count);

  /// Destroys an SRQ, and puts its QPs into error.
  void disown() noexcept override;

 protected:
  /// `first` and the WQEs after it in `wqes` have just been added.
  virtual void on_added(Wqe& first) = 0;

  /// Polls the hardware, if there is any, so that completed receives leave the queue.
  virtual void collect() {}

  [[nodiscard]] const List<Wqe>& wqes() const noexcept { return wqes_; }

  /// Makes `receive` the newest WQE. Unlike `take`, this cannot reach the limit.
  void move_to_back(Wqe& receive);

 private:
  [[nodiscard]] std::size_t room() const noexcept {
    return posted_ < capacity_ ? capacity_ - posted_ : 0;
  }

  Ref<Device> device_;
  std::uint32_t number_;
  std::uint32_t max_buffers_;
  std::size_t capacity_;
  /// Awaited receives do not count against the capacity, so they are counted separately.
  std::size_t posted_ = 0;
  std::size_t awaited_ = 0;
  std::size_t limit_ = 0;
  bool destroyed_ = false;
  List<Wqe> wqes_;
};

}  // namespace verbline::detail
