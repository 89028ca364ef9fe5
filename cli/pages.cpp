#include "pages.hpp"

#include <cstring>

#include "pattern.hpp"

namespace cli::pages {
namespace {

/// A permutation, since the number of slots is prime. Both sides must compute the same permutation,
/// which `std::shuffle` does not guarantee.
std::size_t slot_of(std::size_t page) { return page * 1543 % pool_slots; }

std::uint64_t page_seed(std::uint64_t seed, std::size_t page) { return (seed * count) + page; }

}  // namespace

std::vector<vl::Piece> scatter(vl::Bytes batch) {
  const std::size_t size = batch.size() / count;
  std::vector<vl::Piece> pieces;
  pieces.reserve(count);
  for (std::size_t page = 0; page < count; ++page) {
    pieces.push_back({slot_of(page) * size, batch.subspan(page * size, size)});
  }
  return pieces;
}

void fill(vl::MutableBytes batch, std::uint64_t seed) {
  const std::size_t size = batch.size() / count;
  for (std::size_t page = 0; page < count; ++page) {
    fill_pattern(batch.subspan(page * size, size), page_seed(seed, page));
  }
}

bool verify(vl::Bytes pool, std::uint64_t seed) {
  const std::size_t size = pool.size() / pool_slots;
  const std::vector<std::byte> zeros(size + 1);
  for (std::size_t page = 0; page < pool_slots; ++page) {
    const vl::Bytes slot = pool.subspan(slot_of(page) * size, size);
    if (page < count ? !holds_pattern(slot, page_seed(seed, page))
                     : std::memcmp(slot.data(), zeros.data(), size) != 0) {
      return false;
    }
  }
  return true;
}

}  // namespace cli::pages
