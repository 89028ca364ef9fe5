#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <verbline/detail/requests.hpp>

#include "util/copy.hpp"

// Walking through an operation's buffers. To move on, add to the cursor's offset.

namespace verbline::detail {

/// What is left of the buffer at `cursor`. It is empty only at the end of the list.
template <class Span>
Span next_span(std::span<const Span> buffers, Cursor& cursor) noexcept {
  for (; cursor.index < buffers.size(); cursor = {.index = cursor.index + 1}) {
    if (cursor.offset < buffers[cursor.index].size()) {
      return buffers[cursor.index].subspan(cursor.offset);
    }
  }
  return {};
}

/// Passes up to `limit` bytes to `take`, in at most `max_parts` parts, and returns how many.
template <class Span, class Take>
std::size_t walk(std::span<const Span> buffers, Cursor& cursor, std::size_t limit,
                 std::size_t max_parts, const Take& take) {
  std::size_t total = 0;
  for (; total < limit && max_parts > 0; --max_parts) {
    const Span rest = next_span(buffers, cursor);
    if (rest.empty()) {
      break;
    }
    const Span part = rest.first(std::min(rest.size(), limit - total));
    take(part);
    cursor.offset += part.size();
    total += part.size();
  }
  return total;
}

/// `message` fits.
inline void scatter(const Buffers<MutableBytes>& buffers, Bytes message) noexcept {
  if (buffers.many.empty()) [[likely]] {
    copy_bytes(buffers.one.data(), message);
    return;
  }
  Cursor cursor;
  walk(buffers.many, cursor, message.size(), SIZE_MAX, [&](MutableBytes part) {
    copy_bytes(part.data(), message.first(part.size()));
    message = message.subspan(part.size());
  });
}

}  // namespace verbline::detail
