#pragma once

#include <algorithm>
#include <cstddef>
#include <verbline/detail/requests.hpp>

#include "memory/sg_list.hpp"
#include "transport/bulk_path.hpp"

// Access to the list of pieces of a read or a write.

namespace verbline::detail {

inline bool is_access(const Request& request) noexcept {
  return request.kind == Request::Kind::write || request.kind == Request::Kind::read ||
         request.kind == Request::Kind::atomic;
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

/// Up to `limit` bytes of the piece at `cursor`. The result is empty only after the last piece.
inline Piece next_piece(const AccessRequest& request, Cursor& cursor,
                        std::size_t limit = SIZE_MAX) noexcept {
  const auto size_of = [&](std::size_t index) { return piece_at(request, index).data.size(); };
  if (!skip_finished_entries(cursor, piece_count(request), size_of)) {
    return {};
  }
  const Piece piece = piece_at(request, cursor.index);
  const Bytes rest = piece.data.subspan(cursor.offset);
  return {.offset = piece.offset + cursor.offset, .data = rest.first(std::min(rest.size(), limit))};
}

inline bool is_at_end(const AccessRequest& request, Cursor& cursor) noexcept {
  return next_piece(request, cursor).data.empty();
}

/// The buffer of a read's piece. The application passed that buffer as writable.
inline MutableBytes writable(const Piece& piece) noexcept {
  return {const_cast<std::byte*>(piece.data.data()), piece.data.size()};
}

}  // namespace verbline::detail
