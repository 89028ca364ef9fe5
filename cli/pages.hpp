#pragma once

#include <cstdint>
#include <vector>
#include <verbline/access.hpp>

#include "common.hpp"

// The access pattern of a KV-cache transfer: a batch of pages is scattered over a pool of twice its
// size.

namespace cli::pages {

constexpr std::size_t count = 2000;
constexpr std::size_t pool_slots = 4001;
constexpr std::size_t usual_size = 32 * kibibyte;

/// Cuts `batch` into `count` pages, and gives each page its offset in the pool.
std::vector<vl::Piece> scatter(vl::Bytes batch);

void fill(vl::MutableBytes batch, std::uint64_t seed);

/// Whether the pool holds each page of that `seed` at its offset, and zeros everywhere else.
[[nodiscard]] bool verify(vl::Bytes pool, std::uint64_t seed);

}  // namespace cli::pages
