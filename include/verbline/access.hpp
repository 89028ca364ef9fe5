#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <verbline/bytes.hpp>
#include <verbline/peer_id.hpp>

namespace verbline {

/// What a grant's holder may do. Combine rights with `|`.
enum class Access : std::uint8_t { none = 0, read = 1, write = 2, atomic = 4 };

constexpr Access operator|(Access left, Access right) noexcept {
  return static_cast<Access>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

/// Whether `rights` include all of `wanted`.
constexpr bool allows(Access rights, Access wanted) noexcept { return (rights | wanted) == rights; }

/// Lists the rights, for example "read, write".
std::string to_string(Access rights);

/// `size` bytes at `offset` from the start of a grant.
struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// One part of a batched write: `data` goes to `offset` from the start of the grant.
struct Piece {
  std::uint64_t offset = 0;
  Bytes data;
};

/// One part of a batched read: `data` is filled from `offset` from the start of the grant.
struct MutablePiece {
  std::uint64_t offset = 0;
  MutableBytes data;
};

namespace detail {
template <>
inline constexpr bool is_reference_like<Piece> = true;
template <>
inline constexpr bool is_reference_like<MutablePiece> = true;
}  // namespace detail

/// The most bytes that a notice can carry.
inline constexpr std::size_t max_notice_data = 4096;

/// Options for `Endpoint::read` and `Endpoint::write`.
struct TransferOptions {
  /// If set, the grant's owner gets a `Notice` with this value once all the bytes have moved.
  std::optional<std::uint64_t> notify{};
  /// Up to `max_notice_data` bytes for `Notice::data`, which must outlive the operation. If there
  /// are any, the owner gets a notice even without `notify`, and its value is then zero.
  Bytes notice_data{};
};

/// Tells a grant's owner that a read or write is complete.
struct Notice {
  PeerId sender = PeerId::none;
  std::uint64_t value = 0;
  /// How many bytes the read or write moved.
  std::uint64_t length = 0;
  /// A copy of `TransferOptions::notice_data`.
  std::vector<std::byte> data{};

  bool operator==(const Notice&) const = default;
};

/// How reads and writes reach a grant's memory.
enum class AccessPath : std::uint8_t {
  unknown,  ///< The owner has not answered the import yet, or has refused it.
  mapped,   ///< A plain copy to or from memory that is mapped into this process.
  kernel,   ///< A copy by the kernel or, if that is slower, through a buffer in shared memory.
  framed,   ///< In messages over the connection, which the owner's worker checks and serves.
  device,   ///< By RDMA, which the owner's RDMA device checks and serves.
};

std::string_view to_string(AccessPath path) noexcept;

}  // namespace verbline
