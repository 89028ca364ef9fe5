#pragma once

#include <cstddef>
#include <optional>
#include <verbline/bytes.hpp>

// Reads and writes that continue after a partial transfer or a signal. They wait for a
// non-blocking fd, such as an inherited stream, that is not ready.

namespace verbline::detail {

/// Writes all of `data`. Returns false, with `errno` set, on a failure.
[[nodiscard]] bool write_all(int fd, Bytes data) noexcept;

/// Fills `buffer` unless the file ends first, and returns the number of bytes read. On a failure
/// the result is empty, and `errno` is set.
[[nodiscard]] std::optional<std::size_t> read_all(int fd, MutableBytes buffer) noexcept;

}  // namespace verbline::detail
