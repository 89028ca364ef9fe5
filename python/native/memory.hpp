#pragma once

#include <optional>
#include <verbline/context.hpp>

#include "buffer.hpp"

namespace verbline::python {

/// A region, as a Python object with the buffer protocol. It has no `close`, because NumPy and
/// PyTorch keep only a reference to the exporter of a buffer, and do not keep the buffer.
class Memory : detail::NonMovable {
 public:
  /// Allocated memory.
  explicit Memory(Region region);
  /// Registered memory.
  Memory(const Context& context, Buffer buffer);
  ~Memory();

  [[nodiscard]] const Region& region() const noexcept { return region_; }
  [[nodiscard]] bool is_read_only() const noexcept { return buffer_ && buffer_->is_read_only(); }

  /// The allocated memory in which `bytes` lie, if there is one.
  static Memory* find_allocated(Bytes bytes) noexcept;

 private:
  /// It must outlive the region.
  std::optional<Buffer> buffer_;
  Region region_;
};

/// Defines `Context` and `Memory`.
void bind_memory(nb::module_& module);

}  // namespace verbline::python
