#pragma once

#include <cstddef>
#include <memory>
#include <verbline/bytes.hpp>

namespace verbline {

namespace detail {
class RegionState;
}  // namespace detail

/// Memory that can be granted to peers. It comes from `Context::allocate` or
/// `Context::register_memory`, and any worker may grant it.
///
/// Destroying a region, on any thread, revokes its grants. No peer touches registered memory
/// afterwards, so it may then be freed.
class Region {
 public:
  /// An empty handle.
  Region() = default;
  Region(Region&& other) noexcept;
  Region& operator=(Region&& other) noexcept;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  /// Valid as long as the region. Never write to a region from `Context::register_read_only`.
  [[nodiscard]] MutableBytes bytes() const& noexcept { return bytes_; }
  [[nodiscard]] std::byte* data() const& noexcept { return bytes_.data(); }
  void bytes() const&& = delete;
  void data() const&& = delete;

  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }

 private:
  friend class Context;
  friend class ProtectionDomain;
  friend class Worker;

  explicit Region(std::shared_ptr<detail::RegionState> state) noexcept;

  std::shared_ptr<detail::RegionState> state_;
  MutableBytes bytes_;
};

}  // namespace verbline
