#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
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

/// Options for `Endpoint::read` and `Endpoint::write`.
struct TransferOptions {
  /// If set, the grant's owner gets a `Notice` with this value once all the bytes have moved.
  std::optional<std::uint64_t> notify{};
};

/// Tells a grant's owner that a read or write is complete.
struct Notice {
  PeerId sender = PeerId::none;
  std::uint64_t value = 0;
  /// How many bytes the read or write moved.
  std::uint64_t length = 0;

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
