#pragma once

#include <cstddef>

namespace verbline::detail {

/// Allocates from a cache of small blocks that each thread keeps, of at most a few MiB, so that a
/// steady state allocates nothing. Any thread may give a block back, with the size it was taken at.
void* take_block(std::size_t size);
void give_block(void* block, std::size_t size) noexcept;

}  // namespace verbline::detail
