#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>
#include <verbline/access.hpp>

#include "buffer.hpp"

// Converts the arguments of Python calls. Each error names the argument, and `name` is a literal.

namespace verbline::python {

std::uint64_t to_unsigned(nb::handle value, const char* name, std::uint64_t max);

template <std::unsigned_integral T = std::uint64_t>
T to_unsigned(nb::handle value, const char* name) {
  return static_cast<T>(to_unsigned(value, name, std::numeric_limits<T>::max()));
}

/// Takes seconds. A negative time is zero, and one beyond a century is a century.
std::chrono::nanoseconds to_duration(nb::handle seconds, const char* name);

/// Empty for `None`, which waits without a limit.
using Timeout = std::optional<std::chrono::nanoseconds>;
inline Timeout to_timeout(nb::handle seconds) {
  return seconds.is_none() ? Timeout() : to_duration(seconds, "timeout");
}

Access to_access(nb::handle flags);

/// Takes a list, a tuple, a range or an array of integers.
std::vector<std::uint64_t> to_integers(nb::handle values, const char* name);

/// Takes one size for all of `count` pieces, or a size for each.
std::vector<std::uint64_t> to_sizes(nb::handle sizes, std::size_t count);

/// The items of a list or a tuple. Any other object is the only item.
std::vector<nb::object> items_of(nb::handle one_or_many);

inline nb::bytes to_python(Bytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

/// The buffers of one operation, and the lists that point into them. Moving this object does not
/// move what its functions have returned.
class OperationBuffers {
 public:
  Bytes source(nb::handle object, const char* name);
  MutableBytes target(nb::handle object, const char* name);

  /// These take one buffer, or a list or tuple of buffers.
  std::span<const Bytes> sources(nb::handle objects, const char* name);
  std::span<const MutableBytes> targets(nb::handle objects, const char* name);

  /// The arguments of a batch.
  struct Batch {
    nb::handle offsets;
    nb::handle local;
    nb::handle local_offsets;
    nb::handle sizes;
  };
  std::span<const Piece> source_pieces(const Batch& batch);
  std::span<const MutablePiece> target_pieces(const Batch& batch);

  /// How many bytes the operation may move.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  std::vector<Buffer> buffers_;
  std::vector<Bytes> sources_;
  std::vector<MutableBytes> targets_;
  std::vector<Piece> source_pieces_;
  std::vector<MutablePiece> target_pieces_;
  std::size_t size_ = 0;
};

}  // namespace verbline::python
