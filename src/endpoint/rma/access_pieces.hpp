#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <variant>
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

/// How many pieces a batch has. A request without any stands for its piece `one`.
inline std::size_t batch_size(const AccessRequest& request) noexcept {
  if (const auto* indices = std::get_if<BatchIndices>(&request.many)) {
    return indices->count;
  }
  if (const auto* targets = std::get_if<std::span<const MutablePiece>>(&request.many)) {
    return targets->size();
  }
  const auto* sources = std::get_if<std::span<const Piece>>(&request.many);
  return sources != nullptr ? sources->size() : 0;
}

inline std::size_t piece_count(const AccessRequest& request) noexcept {
  return std::max<std::size_t>(1, batch_size(request));
}

inline Piece piece_at(const AccessRequest& request, std::size_t index) noexcept {
  if (batch_size(request) == 0) {
    return request.one;
  }
  if (const auto* indices = std::get_if<BatchIndices>(&request.many)) {
    return {.offset = indices->lists->offsets[indices->offsets[index]],
            .data = indices->lists->buffers[indices->buffers[index]]};
  }
  if (const auto* targets = std::get_if<std::span<const MutablePiece>>(&request.many)) {
    return {.offset = (*targets)[index].offset, .data = (*targets)[index].data};
  }
  return (*std::get_if<std::span<const Piece>>(&request.many))[index];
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
