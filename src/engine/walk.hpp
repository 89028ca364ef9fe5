#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/key_table.hpp"
#include "queues/work.hpp"

namespace verbline::detail {

/// A walk through a request's buffers. Each step checks its key anew, since that may have gone.
/// It refuses mkeys, for which there is the slower `Passage`.
class Walk {
 public:
  Walk() = default;
  Walk(const SoftKeys& keys, const Work& work) noexcept : keys_(&keys), work_(&work) {}

  /// Whether the keys allow the next `length` bytes, which the buffers hold.
  [[nodiscard]] bool allows(std::uint64_t length) const noexcept;

  /// The next bytes of one buffer, of which there are some; nothing if its key refuses.
  [[nodiscard]] Reach next(std::uint64_t limit) const noexcept;

  /// Moves on within what `next` gave.
  void advance(std::size_t count) noexcept {
    offset_ += static_cast<std::uint32_t>(count);
    if (offset_ == work_->buffers()[index_].length) {
      ++index_;
      offset_ = 0;
    }
  }

 private:
  const SoftKeys* keys_ = nullptr;
  const Work* work_ = nullptr;
  std::uint32_t index_ = 0;
  std::uint32_t offset_ = 0;
};

}  // namespace verbline::detail
