#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <verbline/detail/requests.hpp>

#include "util/copy.hpp"

// Positions in scatter-gather lists. A `Cursor` is the index of an entry and an offset in that
// entry. To advance a cursor, add to its offset: the next look-up moves it on to the next entry.

namespace verbline::detail {

/// Moves `cursor` past entries that are finished or empty, in a list of `count` entries whose sizes
/// are `size_of(index)`. Returns false at the end of the list.
template <class SizeOf>
[[gnu::always_inline]] inline bool skip_finished_entries(Cursor& cursor, std::size_t count,
                                                         const SizeOf& size_of) noexcept {
  for (; cursor.index < count; cursor = {.index = cursor.index + 1}) {
    if (cursor.offset < size_of(cursor.index)) [[likely]] {
      return true;
    }
  }
  return false;
}

/// The rest of the buffer at `cursor`. The result is empty only at the end of the list.
template <class Part>
Part next_span(std::span<const Part> buffers, Cursor& cursor) noexcept {
  const auto size_of = [&](std::size_t index) { return buffers[index].size(); };
  return skip_finished_entries(cursor, buffers.size(), size_of)
             ? buffers[cursor.index].subspan(cursor.offset)
             : Part();
}

/// Passes the next `limit` bytes or fewer to `take`, in at most `max_parts` contiguous parts.
/// Advances `cursor` past those bytes, and returns their number.
template <class Part, class Take>
std::size_t for_each_part(std::span<const Part> buffers, Cursor& cursor, std::size_t limit,
                          std::size_t max_parts, const Take& take) {
  std::size_t total = 0;
  for (; total < limit && max_parts > 0; --max_parts) {
    const Part rest = next_span(buffers, cursor);
    if (rest.empty()) {
      break;
    }
    const Part part = rest.first(std::min(rest.size(), limit - total));
    take(part);
    cursor.offset += part.size();
    total += part.size();
  }
  return total;
}

/// Copies `message` into `buffers`, which must be large enough.
inline void scatter(const Buffers<MutableBytes>& buffers, Bytes message) noexcept {
  if (buffers.many.empty()) [[likely]] {
    copy_bytes(buffers.one.data(), message);
    return;
  }
  Cursor cursor;
  for_each_part(buffers.many, cursor, message.size(), SIZE_MAX, [&](MutableBytes part) {
    copy_bytes(part.data(), message.first(part.size()));
    message = message.subspan(part.size());
  });
}

}  // namespace verbline::detail
