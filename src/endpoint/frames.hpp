#pragma once

#include <cstddef>
#include <cstdint>

#include "memory/bounds.hpp"
#include "offload/transform_attrs.hpp"
#include "transport/link.hpp"
#include "util/crypto.hpp"

// The frames of an endpoint's connection. Changing any of this changes the wire version.

namespace verbline::detail {

/// Each comment gives the header's word, and then the payload.
enum class FrameType : std::uint8_t {
  // Messages
  eager = 1,   ///< Tag; the message.
  rts,         ///< Tag; `Rts`. With `flag::overflow`, it would have gone whole but for credit.
  cts,         ///< Send id. Asks for the message in `data` frames, from its start.
  data,        ///< Send id; the next bytes. `flag::first` marks the start.
  put_assist,  ///< Send id; `RemoteKey` of the receive buffer. Invites the sender to copy too.
  ats,         ///< Send id. The receiver has the message, or does not want it.
  cancel,      ///< Send id. The send was cancelled.

  // Credit. The low bits of the flags are a `CreditKind`.
  credit,          ///< Bytes. With `flag::refused`, the request has to wait for room.
  credit_request,  ///< Nothing; `CreditRequest`.
  reclaim,         ///< Bytes. Asks for the unused credit beyond these.
  refund,          ///< Bytes.

  // One-sided access. `import`, `read`, `atomic`, `notice` and the last `put` of a write are
  // answered, in order.
  import,         ///< Grant id; `import_proof`.
  imported,       ///< Nothing; `Imported`. With `flag::has_file` a memfd came before it.
  target,         ///< Grant id. The `put` frames that follow go to this grant.
  put,            ///< Offset; bytes. `flag::last` ends the write.
  read,           ///< Grant id; `Range`s.
  read_response,  ///< Nothing; the next bytes that were read.
  rma_ack,  ///< `AccessStatus`, with an `MkeyStatus` in the flags. Ends a write, a notice or a
            ///< `validate`, or
            ///< refuses an import or the rest of a read.
  notice,   ///< Grant id; `NoticeBody`.
  atomic,   ///< Grant id; `AtomicBody`. It adds, unless `flag::compare`. The old value is
            ///< `read_response`.

  // Lifecycle. The counts are of `eager`, `cancel`, `active`, `stream` and `stream_end` frames,
  // and
  // of notices with `flag::direct`.
  ping,     ///< Asks for a `pong`.
  pong,     ///< The count received.
  fin,      ///< The count received. Without `flag::graceful` it is an abort, and with
            ///< `flag::unread` one that may drop messages which it has counted.
  fin_ack,  ///< The count received, if that has risen since `fin`. Nothing else follows `fin`.

  // For a grant whose `imported` has `flag::of_mkey`. Its ranges are never split.
  validate,  ///< Grant id; `Range`s. Asks whether they could be read or, with `flag::for_write`,
             ///< written.
  segment_header,  ///< Nothing; the `Range` that the next `put` frames fill.

  // Active messages. The frames from `cts` to `cancel` serve an announced payload too.
  active,  ///< `ActiveWord`; the header, and the payload.
  am_rts,  ///< `ActiveWord`; `Rts`, and the header.

  // The byte stream
  stream,      ///< Nothing; the next bytes.
  stream_end,  ///< With `flag::aborted`, a send was cancelled part-way.

  pause,    ///< Send id. Stops its `data` frames until the next `cts`.
  closing,  ///< This side's `close` waits for sends, and nothing has moved for a while.
};

namespace flag {
inline constexpr std::uint8_t aborted = 1;
inline constexpr std::uint8_t overflow = 1;
inline constexpr std::uint8_t first = 1;
inline constexpr std::uint8_t refused = 4;
inline constexpr std::uint8_t compare = 1;
inline constexpr std::uint8_t has_file = 1;
inline constexpr std::uint8_t last = 1;
/// On a `notice`: it is of the last write, which is not answered yet. It is void if that failed.
inline constexpr std::uint8_t unanswered = 1;
/// On a `notice`: it is of a direct access, and gets no answer.
inline constexpr std::uint8_t direct = 2;
inline constexpr std::uint8_t of_mkey = 2;
inline constexpr std::uint8_t for_write = 1;
inline constexpr std::uint8_t graceful = 1;
inline constexpr std::uint8_t unread = 2;
}  // namespace flag

/// Each kind has a balance of its own, so that none can hold up another.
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
  /// The id of the grant that a notice goes to, or that of an active message.
  std::uint64_t target = 0;
};

struct Rts {
  std::uint64_t id = 0;
  std::uint64_t length = 0;
  RemoteKey source;
};

struct ActiveWord {
  constexpr ActiveWord(std::uint64_t of, std::size_t size) noexcept
      : id(static_cast<std::uint16_t>(of)), header_size(static_cast<std::uint16_t>(size)) {}
  explicit constexpr ActiveWord(std::uint64_t word) noexcept : ActiveWord(word, word >> 16U) {}

  [[nodiscard]] constexpr std::uint64_t word() const noexcept {
    return id | (std::uint64_t{header_size} << 16U);
  }

  std::uint16_t id;
  std::uint16_t header_size;
};

struct Imported {
  std::uint64_t size = 0;
  std::uint64_t rights = 0;
  RemoteKey memory;
  std::uint64_t file_offset = 0;
};

struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// A verdict, with its reason if it is an mkey's.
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
  /// Counts the notices with `flag::direct`, from 1.
  std::uint64_t serial = 0;
};

/// What frames cost in credit: about the memory that they take while they wait.
inline constexpr std::size_t eager_overhead = 192;
inline constexpr std::size_t rts_cost = 256;
inline constexpr std::size_t notice_cost = 128;

/// The credit that a whole message, or a frame of a stream, takes.
constexpr std::size_t eager_cost(std::size_t size) noexcept { return size + eager_overhead; }

/// No link has a dearer frame.
inline constexpr std::size_t max_frame_cost = eager_cost(1 * mib);

/// The most that the unread `stream` frames of one connection may cost together.
inline constexpr std::size_t stream_window = 4 * mib;

/// Unanswered requests may weigh this much together. A write, a notice or an atomic weighs 1, and a
/// read 1 more for each range.
inline constexpr std::size_t request_window = 4096;
inline constexpr std::size_t import_weight = 64;
inline constexpr std::size_t max_ranges_per_read = 256;

/// Shows that an importer knows a grant's secret, in a way that is good for one connection only.
inline Digest import_proof(const Secret& secret, const Digest& session) {
  return hmac(secret, {bytes_of("import"), session});
}

}  // namespace verbline::detail
