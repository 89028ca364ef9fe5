#pragma once

#include <cstddef>

namespace verbline::detail {

/// Allocate and free through a per-thread cache of small blocks, so that a steady state does not
/// call the allocator. A cache holds at most a few MiB. Any thread may free a block, and must pass
/// the size with which the block was allocated.
void* take_block(std::size_t size);
void give_block(void* block, std::size_t size) noexcept;

/// An allocator on top of `take_block`, for the nodes of standard containers.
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
