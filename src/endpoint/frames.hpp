#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/access.hpp>
#include <verbline/detail/message_requests.hpp>

#include "memory/bounds.hpp"
#include "offload/transform_attrs.hpp"
#include "transport/link.hpp"
#include "util/crypto.hpp"

// The frames of an endpoint's connection. Changing any of this changes the wire version.

namespace verbline::detail {

/// Each comment gives the meaning of the header's word and, after a semicolon, the payload.
enum class FrameType : std::uint8_t {
  // Messages
  eager = 1,   ///< Tag; the message.
  rts,         ///< Tag; `Rts`. `flag::overflow` marks an eager-sized message without credit.
  cts,         ///< Send id. Requests the message in `data` frames, from its start.
  data,        ///< Send id; the next bytes. `flag::first` marks the start.
  put_assist,  ///< Send id; `RemoteKey` of the receive buffer. Asks the sender to copy too.
  ats,         ///< Send id. The receiver has the message, or does not want it.
  cancel,      ///< Send id. The send was cancelled.

  // Credit. The low bits of the flags are a `CreditKind`.
  credit,          ///< Bytes granted. With `flag::refused`, the request has to wait for room.
  credit_request,  ///< Nothing; `CreditRequest`.
  reclaim,         ///< Bytes to keep. Requests a refund of the unused credit beyond that.
  refund,          ///< Bytes returned.

  // One-sided access. `import`, `import_region`, `read`, `atomic`, `notice` and the last `put` of a
  // write each get a response, in order. Except in the first two, a grant id may be that of a
  // lease.
  import,         ///< Grant id; `import_proof`.
  imported,       ///< Nothing; `Imported`. With `flag::has_file`, a memfd was passed before.
  target,         ///< Grant id. The `put` frames that follow go to this grant.
  put,            ///< Offset; bytes. `flag::last` ends the write.
  read,           ///< Grant id; `Range`s.
  read_response,  ///< Nothing; the next bytes that were read.
  /// `AccessStatus`, with an `MkeyStatus` in the flags. Completes a write, a notice or a
  /// `validate`, or refuses an import or the remainder of a read.
  rma_ack,
  notice,  ///< Grant id; `NoticeBody`, and the notice's data.
  /// Grant id; `AtomicBody`. Fetch-and-add, or compare-and-swap with `flag::compare`. The old value
  /// comes back in a `read_response`.
  atomic,

  // Flush and disconnect. The *counted frames* are `eager`, `cancel`, `active`, `stream`,
  // `stream_end`, and `notice` with `flag::direct`.
  ping,  ///< Requests a `pong`.
  pong,  ///< The number of counted frames received.
  /// The number of counted frames received. Without `flag::graceful` it is an abort. With
  /// `flag::unread`, the aborting side may drop messages that it has counted.
  fin,
  fin_ack,  ///< The same number, if it has risen since `fin`. No other frame follows `fin`.

  // For a grant whose `imported` has `flag::of_mkey`. A range of such a grant is never split.
  /// Grant id; `Range`s. Asks whether the ranges could be read or, with `flag::for_write`, written.
  validate,
  segment_header,  ///< Nothing; the `Range` that the next `put` frames fill.

  // Active messages. A rendezvous payload also uses the frames from `cts` to `cancel`.
  active,  ///< `ActiveWord`; the header, and the payload.
  am_rts,  ///< `ActiveWord`; `Rts`, and the header.

  // The byte stream
  stream,      ///< Nothing; the next bytes.
  stream_end,  ///< With `flag::aborted`, a send was cancelled part-way.

  pause,    ///< Send id. Stops the `data` frames of that send until the next `cts`.
  closing,  ///< This side's `close` waits for sends, and nothing has moved for a while.

  // Allocated memory that holds the buffers of sends or, with `flag::for_write`, of receives
  region,       ///< Its address; its size. A memfd was passed before.
  region_ack,   ///< How many more `region` frames have been received.
  region_drop,  ///< Its address. The region has been freed.

  /// Grant id, or a lease block; the index of a region, as 8 bytes. The response is an `imported`.
  import_region,
  /// Lease id; `LeaseHead`, and `LeasedSlice`s. Lets the peer copy through the lease by itself.
  /// `flag::last` marks the last frame of the lease.
  lease,
  usage,      ///< Grant id, or a lease block; `AccessCounters` since the last such frame.
  lease_end,  ///< Lease id. A lease whose slices have keys of their own has been revoked.
};

namespace flag {
inline constexpr std::uint8_t aborted = 1;
inline constexpr std::uint8_t overflow = 1;
inline constexpr std::uint8_t first = 1;
inline constexpr std::uint8_t refused = 4;
inline constexpr std::uint8_t compare = 1;
inline constexpr std::uint8_t has_file = 1;
inline constexpr std::uint8_t last = 1;
/// On a `notice`: it belongs to the last write, whose `rma_ack` has not arrived yet. The target
/// drops the notice if that write failed.
inline constexpr std::uint8_t unanswered = 1;
/// On a `notice`: it belongs to an access that the initiator copied itself, and gets no response.
inline constexpr std::uint8_t direct = 2;
inline constexpr std::uint8_t of_mkey = 2;
inline constexpr std::uint8_t for_write = 1;
inline constexpr std::uint8_t graceful = 1;
inline constexpr std::uint8_t unread = 2;
}  // namespace flag

/// Each kind of credit has its own balance, so that one kind of traffic cannot block another.
enum class CreditKind : std::uint8_t { messages, rndv, stream, notices };
inline constexpr std::size_t credit_kinds = 4;

constexpr std::uint8_t flags_of(CreditKind kind) noexcept {
  return static_cast<std::uint8_t>(kind);
}
constexpr CreditKind credit_kind_in(std::uint8_t flags) noexcept {
  return static_cast<CreditKind>(flags % credit_kinds);
}

struct CreditRequest {
  /// The balance that the next frame needs, and the balance that the queued frames need together.
  std::uint64_t minimum = 0;
  std::uint64_t wanted = 0;
  /// The id of the grant that a notice goes to, or the `ActiveWord` of an active message, without
  /// the size of its header.
  std::uint64_t target = 0;
};

struct Rts {
  std::uint64_t id = 0;
  std::uint64_t length = 0;
  RemoteKey source;
};

/// The header of a call or a response ends with the call's id, which `header_size` includes.
struct ActiveWord {
  constexpr ActiveWord(std::uint64_t am_id, std::size_t size, AmRole use = AmRole::plain) noexcept
      : id(static_cast<std::uint16_t>(am_id)),
        header_size(static_cast<std::uint16_t>(size)),
        role(use) {}
  explicit constexpr ActiveWord(std::uint64_t word) noexcept
      : ActiveWord(word, word >> 16U, static_cast<AmRole>(static_cast<std::uint8_t>(word >> 32U))) {
  }

  [[nodiscard]] constexpr std::uint64_t word() const noexcept {
    return id | (std::uint64_t{header_size} << 16U) | (static_cast<std::uint64_t>(role) << 32U);
  }

  std::uint16_t id;
  std::uint16_t header_size;
  AmRole role;
};

/// How many bytes at the end of an active message's header are the id of a call.
constexpr std::size_t call_id_size(AmRole role) noexcept {
  return role == AmRole::plain ? 0 : sizeof(std::uint64_t);
}

/// Describes a grant, and one of its regions.
struct Imported {
  std::uint64_t size = 0;
  std::uint64_t rights = 0;
  RemoteKey memory;
  std::uint64_t file_offset = 0;
  /// Without a key for direct access, a grant counts as one region.
  std::uint64_t regions = 1;
  std::uint64_t region_size = 0;
};

using Range = ByteRange;

/// A lease id consists of a *lease block* and a serial number from 1. A block stands for one grant
/// on one connection, and is never a grant id.
inline constexpr std::uint64_t first_lease_block = std::uint64_t{1} << 63U;
inline constexpr std::uint64_t leases_per_block = std::uint64_t{1} << 28U;

/// The block of a lease id. Any other id stays as it is.
constexpr std::uint64_t block_of(std::uint64_t id) noexcept {
  return id >= first_lease_block ? id - (id % leases_per_block) : id;
}

constexpr bool is_lease_id(std::uint64_t id) noexcept { return block_of(id) != id; }

struct LeaseHead {
  /// A shared key, or zero if each slice has a key of its own.
  std::uint64_t key = 0;
  std::uint64_t rights = 0;
  /// In nanoseconds of `CLOCK_MONOTONIC`.
  std::int64_t deadline = 0;
};

/// `size` bytes at `offset` in a region of the lease's grant. If each slice has a key of its own,
/// `region` is that key, and `offset` is the address that goes with it.
struct LeasedSlice {
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// The status of an access, with the detailed reason if an mkey refused it.
struct AccessResult {
  constexpr AccessResult(AccessStatus plain = AccessStatus::allowed) noexcept : status(plain) {}
  constexpr AccessResult(MkeyStatus reason) noexcept
      : status(reason == MkeyStatus::none ? AccessStatus::allowed : AccessStatus::refused_by_mkey),
        mkey_status(reason) {}

  explicit constexpr operator bool() const noexcept { return status == AccessStatus::allowed; }

  AccessStatus status;
  MkeyStatus mkey_status = MkeyStatus::none;
};

struct AtomicBody {
  std::uint64_t offset = 0;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

struct NoticeBody {
  std::uint64_t value = 0;
  std::uint64_t length = 0;
  /// Numbers the notices that have `flag::direct`, from 1.
  std::uint64_t serial = 0;
};

/// The cost of frames in credit: about the memory that they take at the receiver until they are
/// read.
inline constexpr std::size_t eager_overhead = 192;
inline constexpr std::size_t rts_cost = 256;
inline constexpr std::size_t notice_overhead = 128;

constexpr std::size_t notice_cost(std::size_t data_size) noexcept {
  return notice_overhead + data_size;
}

/// The credit that an eager message or a stream frame costs.
constexpr std::size_t eager_cost(std::size_t size) noexcept { return size + eager_overhead; }

/// No frame on any link costs more.
inline constexpr std::size_t max_frame_cost = eager_cost(1 * mib);

/// The most that the unread `stream` frames of one connection may cost together.
inline constexpr std::size_t stream_window = 4 * mib;

/// The limit on the total weight of the RMA requests that await a response. A write, a notice or an
/// atomic weighs 1. A read weighs 1, plus 1 for each range.
inline constexpr std::size_t request_window = 4096;
inline constexpr std::size_t import_weight = 64;
inline constexpr std::size_t max_ranges_per_read = 256;

/// Proves that an importer knows a grant's secret. The proof is valid on one connection only.
inline Digest import_proof(const Secret& secret, const Digest& session) {
  return hmac(secret, {bytes_of("import"), session});
}

}  // namespace verbline::detail
