#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace verbline::detail {

/// A queue in a circular buffer. Unlike `std::deque`, it allocates nothing before its first use,
/// and nothing more once it has grown to its working size.
template <class T>
class Fifo {
 public:
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  T& operator[](std::size_t index) noexcept {
    return items_[(head_ + index) & (items_.size() - 1)];
  }
  T& front() noexcept { return items_[head_]; }

  void push_back(T item) {
    if (size_ == items_.size()) {
      std::vector<T> larger(std::max<std::size_t>(4, 2 * size_));
      for (std::size_t index = 0; index < size_; ++index) {
        larger[index] = std::move((*this)[index]);
      }
      items_ = std::move(larger);
      head_ = 0;
    }
    (*this)[size_++] = std::move(item);
  }

  T pop_front() noexcept {
    T item = std::exchange(front(), T());
    head_ = (head_ + 1) & (items_.size() - 1);
    --size_;
    return item;
  }

  /// Removes all items, and frees the buffer.
  void clear() noexcept { *this = Fifo(); }

  /// Frees the buffer if the queue is empty.
  void trim() noexcept {
    if (empty()) {
      clear();
    }
  }

 private:
  std::vector<T> items_;
  std::size_t head_ = 0;
  std::size_t size_ = 0;
};

}  // namespace verbline::detail
