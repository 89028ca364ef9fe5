#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "qp/device.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail {

/// A receive queue: a queue pair's own, or what stands behind a `SharedReceiveQueue`.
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

  /// Whether it is a shared one whose handle has gone.
  [[nodiscard]] bool is_destroyed() const noexcept { return destroyed_; }

  /// All or none.
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(AwaitedReceive& awaited);

  /// The oldest, or null.
  Wqe::Owner take() { return wqes_.empty() ? nullptr : take(*wqes_.first()); }
  Wqe::Owner take(Wqe& receive);

  /// Returns one whose message never came in full. A card can only take it behind the others.
  enum class Position : std::uint8_t { first, last };
  void put_back(Wqe::Owner receive, Position position = Position::first);

  void set_limit(std::size_t count);

  /// For a shared one.
  void disown() noexcept override;

 protected:
  /// `first` and those after it in `wqes` have just been added.
  virtual void on_added(Wqe& first) = 0;

  /// Has the receives that a card has filled taken.
  virtual void collect() {}

  [[nodiscard]] const List<Wqe>& wqes() const noexcept { return wqes_; }

 private:
  [[nodiscard]] std::size_t room() const noexcept {
    return posted_ < capacity_ ? capacity_ - posted_ : 0;
  }

  Ref<Device> device_;
  std::uint32_t number_;
  std::uint32_t max_buffers_;
  std::size_t capacity_;
  /// Without the awaited ones.
  std::size_t posted_ = 0;
  std::size_t awaited_ = 0;
  std::size_t limit_ = 0;
  bool destroyed_ = false;
  List<Wqe> wqes_;
};

}  // namespace verbline::detail
