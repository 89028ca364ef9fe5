#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/bytes.hpp>

namespace verbline::detail {

/// Where memory lives, which decides the bulk paths that can reach it.
enum class MemoryKind : std::uint8_t {
  host,   ///< Ordinary memory of one process.
  memfd,  ///< Host memory that a file backs, so that a peer on the same host can map it.
};

/// A range of memory that knows its kind.
struct Buffer {
  /// The const is dropped, so the rights that go with the buffer must keep writers out if need be.
  static Buffer of_host(Bytes bytes) noexcept {
    return {const_cast<std::byte*>(bytes.data()), bytes.size(), MemoryKind::host};
  }

  std::byte* data = nullptr;
  std::size_t size = 0;
  MemoryKind kind = MemoryKind::host;
  /// Set for registered memory, which the program may have unmapped or protected.
  bool may_fault = false;
};

}  // namespace verbline::detail
