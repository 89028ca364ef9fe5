#include "endpoint/tag/tag_desc.hpp"

#include <new>

#include "endpoint/connection.hpp"
#include "util/recycler.hpp"

namespace verbline::detail {

// Beside each block there are the allocator's rounding and header, and the entries in the queue.
static_assert(sizeof(TagDesc) + (2 * cache_line) <= eager_overhead);
static_assert(sizeof(TagDesc) + sizeof(PendingRts) + (2 * cache_line) <= rts_cost);

TagDesc::Owner TagDesc::create(Connection& from, Tag tag, std::uint64_t arrival, std::size_t size) {
  Owner desc(new (take_block(sizeof(TagDesc) + size)) TagDesc);
  desc->from = &from;
  desc->tag = tag;
  desc->arrival = arrival;
  desc->size = size;
  return desc;
}

void TagDesc::Deleter::operator()(TagDesc* desc) const noexcept {
  const std::size_t whole = sizeof(TagDesc) + desc->size;
  desc->~TagDesc();
  give_block(desc, whole);
}

TagInfo TagDesc::info() const noexcept {
  return {.tag = tag,
          .length = pending_rts != nullptr ? pending_rts->length : size,
          .sender = from->id()};
}

}  // namespace verbline::detail
