#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>
#include <verbline/access.hpp>
#include <verbline/bytes.hpp>
#include <verbline/detail/internals.hpp>

namespace verbline {

namespace detail {

/// The lists of a `PreparedBatch`.
struct BatchLists {
  std::vector<Bytes> buffers;
  std::vector<std::uint64_t> offsets;
  bool is_writable = false;
};

/// Piece `i` pairs `lists->buffers[buffers[i]]` with `lists->offsets[offsets[i]]`.
struct BatchIndices {
  const BatchLists* lists = nullptr;
  const std::uint32_t* buffers = nullptr;
  const std::uint32_t* offsets = nullptr;
  std::size_t count = 0;
};

}  // namespace detail

/// Some pieces of a `PreparedBatch`, for `Endpoint::read` or `Endpoint::write`. It refers to the
/// batch and to the indices, which must outlive the transfer and stay unchanged.
class BatchSelection {
 private:
  friend detail::Internals;

  explicit BatchSelection(detail::BatchIndices indices) noexcept : indices_(indices) {}
  [[nodiscard]] const detail::BatchIndices& internals() const noexcept { return indices_; }

  detail::BatchIndices indices_;
};
static_assert(std::is_trivially_copyable_v<BatchSelection>);

/// A list of local buffers and a list of offsets in a grant, which are described once, so that each
/// transfer only gives indices. The cost of a transfer depends on the pieces that it selects, and
/// not on the size of the batch.
///
/// A batch never changes, belongs to no worker and no grant, and is safe to use from any thread.
/// Copies share the lists. The buffers need to be valid only during the transfers that select them.
class PreparedBatch {
 public:
  /// An empty handle. `select` throws `invalid_argument`.
  PreparedBatch() = default;

  /// Copies the two lists, which may differ in length. A batch of `Bytes` cannot be read into.
  PreparedBatch(std::span<const MutableBytes> buffers, std::span<const std::uint64_t> offsets);
  PreparedBatch(std::span<const Bytes> buffers, std::span<const std::uint64_t> offsets);

  /// Takes one buffer and one offset from each piece.
  explicit PreparedBatch(std::span<const MutablePiece> pieces);
  explicit PreparedBatch(std::span<const Piece> pieces);

  /// For each index, the piece with that buffer and that offset. An index outside its list fails
  /// the transfer with `invalid_argument`, before any byte moves.
  [[nodiscard]] BatchSelection select(std::span<const std::uint32_t> indices) const& {
    return select(indices, indices);
  }

  /// Pairs buffer `buffers[i]` with offset `offsets[i]`. Throws `invalid_argument` if the two
  /// lists of indices differ in length.
  [[nodiscard]] BatchSelection select(std::span<const std::uint32_t> buffers,
                                      std::span<const std::uint32_t> offsets) const&;

  // The selection would dangle.
  void select(std::span<const std::uint32_t> indices) const&& = delete;
  void select(std::span<const std::uint32_t> buffers,
              std::span<const std::uint32_t> offsets) const&& = delete;

 private:
  std::shared_ptr<const detail::BatchLists> lists_;
};

}  // namespace verbline
