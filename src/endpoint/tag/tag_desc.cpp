#include "endpoint/tag/tag_desc.hpp"

#include "endpoint/connection.hpp"

namespace verbline::detail {

// The credit cost must also cover the allocator's rounding and header, and the entries in the
// unexpected queue.
static_assert(sizeof(TagDesc) + (2 * cache_line) <= eager_overhead);
static_assert(sizeof(TagDesc) + sizeof(PendingRts) + (2 * cache_line) <= rts_cost);

TagDesc::Owner TagDesc::create(Connection& from, Tag tag, std::uint64_t arrival, std::size_t size) {
  Owner desc(&new_with_payload<TagDesc>(size));
  desc->from = &from;
  desc->tag = tag;
  desc->arrival = arrival;
  desc->size = size;
  return desc;
}

TagInfo TagDesc::info() const noexcept {
  return {.tag = tag,
          .length = pending_rts != nullptr ? pending_rts->length : size,
          .sender = from->id()};
}

}  // namespace verbline::detail
