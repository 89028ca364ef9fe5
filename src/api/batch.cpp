#include <utility>
#include <verbline/batch.hpp>

#include "util/errors.hpp"

namespace verbline {
namespace {

template <class Span>
std::shared_ptr<const detail::BatchLists> lists_of(std::span<const Span> buffers,
                                                   std::span<const std::uint64_t> offsets) {
  return std::make_shared<const detail::BatchLists>(
      detail::BatchLists{.buffers = {buffers.begin(), buffers.end()},
                         .offsets = {offsets.begin(), offsets.end()},
                         .is_writable = std::is_same_v<Span, MutableBytes>});
}

template <class AnyPiece>
std::shared_ptr<const detail::BatchLists> lists_of(std::span<const AnyPiece> pieces) {
  auto lists = std::make_shared<detail::BatchLists>();
  lists->is_writable = std::is_same_v<AnyPiece, MutablePiece>;
  lists->buffers.reserve(pieces.size());
  lists->offsets.reserve(pieces.size());
  for (const AnyPiece& piece : pieces) {
    lists->buffers.push_back(piece.data);
    lists->offsets.push_back(piece.offset);
  }
  return lists;
}

}  // namespace

PreparedBatch::PreparedBatch(std::span<const MutableBytes> buffers,
                             std::span<const std::uint64_t> offsets)
    : lists_(lists_of(buffers, offsets)) {}

PreparedBatch::PreparedBatch(std::span<const Bytes> buffers, std::span<const std::uint64_t> offsets)
    : lists_(lists_of(buffers, offsets)) {}

PreparedBatch::PreparedBatch(std::span<const MutablePiece> pieces) : lists_(lists_of(pieces)) {}

PreparedBatch::PreparedBatch(std::span<const Piece> pieces) : lists_(lists_of(pieces)) {}

BatchSelection PreparedBatch::select(std::span<const std::uint32_t> buffers,
                                     std::span<const std::uint32_t> offsets) const& {
  if (lists_ == nullptr) {
    throw detail::empty_handle("select", "batch");
  }
  if (buffers.size() != offsets.size()) {
    throw detail::make_error(Errc::invalid_argument,
                             "select: there are {} indices of buffers, but {} of offsets",
                             buffers.size(), offsets.size());
  }
  return detail::Internals::make<BatchSelection>(detail::BatchIndices{.lists = lists_.get(),
                                                                      .buffers = buffers.data(),
                                                                      .offsets = offsets.data(),
                                                                      .count = buffers.size()});
}

}  // namespace verbline
