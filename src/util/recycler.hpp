#pragma once

#include <cstddef>

namespace verbline::detail {

/// Allocates from a cache of small blocks that each thread keeps, of at most a few MiB, so that a
/// steady state allocates nothing. Any thread may give a block back, with the size it was taken at.
void* take_block(std::size_t size);
void give_block(void* block, std::size_t size) noexcept;

/// For the nodes of standard containers.
template <class T>
struct RecyclingAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) noexcept {}

  // NOLINTBEGIN(bugprone-sizeof-expression): `T` may rightly be a pointer.
  T* allocate(std::size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* items, std::size_t count) noexcept { give_block(items, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)

  bool operator==(const RecyclingAllocator&) const = default;
};

}  // namespace verbline::detail
