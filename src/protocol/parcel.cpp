#include "protocol/parcel.hpp"

#include <new>

#include "base/recycler.hpp"
#include "protocol/connection.hpp"

namespace verbline::detail {

// Beside each block there are the allocator's rounding and header, and the entries in the queue.
static_assert(sizeof(Parcel) + (2 * cache_line) <= eager_overhead);
static_assert(sizeof(Parcel) + sizeof(Announcement) + (2 * cache_line) <= announce_cost);

Parcel::Owner Parcel::create(Connection& from, Tag tag, std::uint64_t arrival, std::size_t size) {
  Owner parcel(new (take_block(sizeof(Parcel) + size)) Parcel);
  parcel->from = &from;
  parcel->tag = tag;
  parcel->arrival = arrival;
  parcel->size = size;
  return parcel;
}

void Parcel::Deleter::operator()(Parcel* parcel) const noexcept {
  const std::size_t whole = sizeof(Parcel) + parcel->size;
  parcel->~Parcel();
  give_block(parcel, whole);
}

TagInfo Parcel::info() const noexcept {
  return {
      .tag = tag, .length = announced != nullptr ? announced->length : size, .sender = from->id()};
}

}  // namespace verbline::detail
