#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <verbline/bytes.hpp>

// Conversions of memory ranges to the forms that system calls and peers use.

namespace verbline::detail {

inline iovec local_range(Bytes bytes) noexcept {
  return {.iov_base = const_cast<std::byte*>(bytes.data()), .iov_len = bytes.size()};
}

inline iovec remote_range(std::uint64_t address, std::size_t size) noexcept {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel dereferences it.
  return {.iov_base = reinterpret_cast<void*>(address), .iov_len = size};
}

inline std::uint64_t address_of(const void* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

}  // namespace verbline::detail
