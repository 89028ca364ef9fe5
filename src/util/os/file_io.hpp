#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <verbline/bytes.hpp>

// Reads and writes that continue after a partial transfer or a signal.

namespace verbline::detail {

/// What to do when a non-blocking fd, such as an inherited stream, is not ready.
enum class IfNotReady : std::uint8_t { wait, fail };

/// Writes all of `data`. Returns false, with `errno` set, on a failure.
[[nodiscard]] bool write_all(int fd, Bytes data, IfNotReady policy = IfNotReady::wait) noexcept;

/// Fills `buffer` unless the file ends first, and returns the number of bytes read. On a failure
/// the result is empty, and `errno` is set.
[[nodiscard]] std::optional<std::size_t> read_all(int fd, MutableBytes buffer,
                                                  IfNotReady policy = IfNotReady::wait) noexcept;

}  // namespace verbline::detail
