#pragma once

#include <cstddef>
#include <verbline/bytes.hpp>

#include "common.hpp"
#include "util/os/mapping.hpp"

namespace cli {

/// Zeroed, page-aligned private memory. A page costs nothing until it is touched. Unlike a plain
/// mapping, a buffer has an address even if it is empty.
class Buffer {
 public:
  explicit Buffer(std::size_t size);

  [[nodiscard]] vl::MutableBytes bytes() const noexcept { return {data(), size_}; }
  [[nodiscard]] std::byte* data() const noexcept { return mapping_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  util::Mapping mapping_;
  std::size_t size_;
};

}  // namespace cli
