#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <verbline/detail/requests.hpp>

#include "base/copy.hpp"
#include "transport/direct_access.hpp"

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

/// Passes up to `limit` bytes to `take`, in at most `most_parts` parts, and returns how many.
template <class Span, class Take>
std::size_t walk(std::span<const Span> buffers, Cursor& cursor, std::size_t limit,
                 std::size_t most_parts, const Take& take) {
  std::size_t total = 0;
  for (; total < limit && most_parts > 0; --most_parts) {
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

inline AccessRequest& as_access(Request& request) noexcept {
  return static_cast<AccessRequest&>(request);
}

inline Direction direction_of(const AccessRequest& request) noexcept {
  return request.kind == Request::Kind::write ? Direction::to_peer : Direction::from_peer;
}

inline std::size_t piece_count(const AccessRequest& request) noexcept {
  return std::max<std::size_t>(1, request.sources.size() + request.targets.size());
}

inline Piece piece_at(const AccessRequest& request, std::size_t index) noexcept {
  if (!request.targets.empty()) {
    return {.offset = request.targets[index].offset, .data = request.targets[index].data};
  }
  return request.sources.empty() ? request.one : request.sources[index];
}

/// Up to `limit` bytes of the piece at `cursor`. They are none only after the last piece.
inline Piece next_piece(const AccessRequest& request, Cursor& cursor,
                        std::size_t limit = SIZE_MAX) noexcept {
  for (; cursor.index < piece_count(request); cursor = {.index = cursor.index + 1}) {
    if (const Piece piece = piece_at(request, cursor.index); cursor.offset < piece.data.size()) {
      const Bytes rest = piece.data.subspan(cursor.offset);
      return {.offset = piece.offset + cursor.offset,
              .data = rest.first(std::min(rest.size(), limit))};
    }
  }
  return {};
}

inline bool is_at_end(const AccessRequest& request, Cursor& cursor) noexcept {
  return next_piece(request, cursor).data.empty();
}

/// The buffer of a read's piece, which its caller gave as writable.
inline MutableBytes writable(const Piece& piece) noexcept {
  return {const_cast<std::byte*>(piece.data.data()), piece.data.size()};
}

}  // namespace verbline::detail
