#pragma once

#include <cstdint>
#include <vector>
#include <verbline/bytes.hpp>

#include "gil.hpp"

namespace verbline::python {

/// The memory of a Python object with the buffer protocol or DLPack. While this exists, the memory
/// is neither freed nor moved. Make and destroy it with the GIL.
class Buffer {
 public:
  /// Raises if the memory is strided, is not on the host, or holds Python objects. `name` is the
  /// argument's name, and must be a literal.
  Buffer(nb::handle object, const char* name);
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&&) = delete;
  ~Buffer();

  [[nodiscard]] Bytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool is_read_only() const noexcept { return is_read_only_; }

  /// Raises if the memory is read-only.
  [[nodiscard]] MutableBytes writable() const;

  /// A copy of the items. Raises unless they are integers, and none is negative.
  [[nodiscard]] std::vector<std::uint64_t> integers() const;

 private:
  enum class Item : std::uint8_t { other, signed_integer, unsigned_integer };

  explicit Buffer(const char* name) noexcept : name_(name) {}
  void check_view();
  void view_tensor(nb::object capsule);
  [[noreturn]] void refuse(const char* why) const;

  const char* name_;
  Py_buffer view_{};
  /// The capsule of a DLPack tensor. It is never consumed, so it keeps the tensor alive.
  nb::object capsule_;
  MutableBytes bytes_;
  std::size_t item_size_ = 1;
  Item item_ = Item::other;
  bool is_read_only_ = false;
};

}  // namespace verbline::python
