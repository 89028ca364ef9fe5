#pragma once

#include <cstddef>
#include <utility>
#include <verbline/bytes.hpp>

namespace cli {

/// Zeroed, page-aligned private memory. A page costs nothing until it is touched.
class Buffer {
 public:
  explicit Buffer(std::size_t size);
  Buffer(Buffer&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer old(std::move(other));
    std::swap(bytes_, old.bytes_);
    return *this;
  }
  ~Buffer();

  [[nodiscard]] verbline::MutableBytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }

 private:
  verbline::MutableBytes bytes_;
};

}  // namespace cli
