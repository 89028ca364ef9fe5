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

/// Memory that consists of many ranges of addresses.
class ScatteredMemory {
 public:
  /// Whether all `size` bytes at `address` belong to the memory. It needs the worker lock.
  [[nodiscard]] virtual bool contains(std::uint64_t address, std::uint64_t size) noexcept = 0;

 protected:
  ~ScatteredMemory() = default;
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
  /// Only a bulk path with shared keys accepts this in place of `data` and `size`. It must live
  /// until the key is closed.
  ScatteredMemory* scattered = nullptr;
};

}  // namespace verbline::detail
