#pragma once

#include <cstddef>
#include <cstdint>

#include "base/crypto.hpp"
#include "memory/bounds.hpp"
#include "offload/recipe.hpp"
#include "transport/link.hpp"

// The frames of an endpoint's connection. Changing any of this changes the wire version.

namespace verbline::detail {

/// Each comment gives the header's word, and then the payload.
enum class FrameType : std::uint8_t {
  // Messages
  eager = 1,  ///< Tag; the message.
  announce,   ///< Tag; `Announce`.
  ready,      ///< Send id. Asks for the message in `data` frames.
  data,       ///< Send id; the next bytes.
  help,       ///< Send id; `Exposure` of the receive buffer. Invites the sender to copy too.
  done,       ///< Send id. With `flag::aborted` the receive was cancelled part-way.
  abandon,    ///< Send id. The send was cancelled.

  // Credit
  credit,   ///< Bytes. With `flag::capped`, a message of the size asked for must be announced.
  starved,  ///< The cost of the frame that waits. With `flag::firm` it has no cheaper form.
  reclaim,  ///< Asks for unused credit back.
  refund,   ///< Bytes.

  // One-sided access. `import`, `read`, `atomic` and the last `put` of a write are answered, in
  // order.
  import,    ///< Grant id; `import_proof`.
  imported,  ///< Nothing; `Imported`. With `flag::has_file` a memfd came before it.
  target,    ///< Grant id. The `put` frames that follow go to this grant.
  put,       ///< Offset; bytes. `flag::last` ends the write.
  read,      ///< Grant id; `Range`s.
  got,       ///< Nothing; the next bytes that were read.
  answer,    ///< `Verdict`, with an `Obstacle` in the flags. Ends a write or a `vet`, or refuses an
             ///< import or the rest of a read.
  notice,    ///< Grant id; `NoticeBody`.
  atomic,    ///< Grant id; `AtomicBody`. It adds, unless `flag::compare`. The old value is `got`.

  // Lifecycle. The counts are of `eager`, `abandon`, `notice`, `active`, `stream` and `stream_end`
  // frames.
  ping,     ///< Asks for a `pong`.
  pong,     ///< The count received.
  end,      ///< The count received. Without `flag::graceful` it is an abort.
  receipt,  ///< The count received, if that has risen since `end`. Nothing else follows `end`.

  // For a grant whose `imported` has `flag::of_mkey`. Its ranges are never split.
  vet,    ///< Grant id; `Range`s. Asks whether they could be read or, with `flag::for_write`,
          ///< written.
  piece,  ///< Nothing; the `Range` that the next `put` frames fill.

  // Active messages. The frames from `ready` to `abandon` serve an announced payload too.
  active,           ///< `ActiveWord`; the header, and the payload.
  active_announce,  ///< `ActiveWord`; `Announce`, and the header.

  // The byte stream
  stream,      ///< Nothing; the next bytes.
  stream_end,  ///< With `flag::aborted`, a send was cancelled part-way.
  drained,     ///< The cost of `stream` frames that the program has taken.
};

namespace flag {
inline constexpr std::uint8_t aborted = 1;
inline constexpr std::uint8_t capped = 1;
inline constexpr std::uint8_t firm = 1;
inline constexpr std::uint8_t compare = 1;
inline constexpr std::uint8_t has_file = 1;
inline constexpr std::uint8_t last = 1;
inline constexpr std::uint8_t of_mkey = 2;
inline constexpr std::uint8_t for_write = 1;
inline constexpr std::uint8_t graceful = 1;
}  // namespace flag

struct Announce {
  std::uint64_t id = 0;
  std::uint64_t length = 0;
  Exposure source;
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
  Exposure memory;
  std::uint64_t file_offset = 0;
};

struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// A verdict, with its reason if it is an mkey's.
struct Judgement {
  constexpr Judgement(Verdict plain = Verdict::allowed) noexcept : verdict(plain) {}
  constexpr Judgement(Obstacle reason) noexcept
      : verdict(reason == Obstacle::none ? Verdict::allowed : Verdict::refused_by_mkey),
        obstacle(reason) {}

  explicit constexpr operator bool() const noexcept { return verdict == Verdict::allowed; }

  Verdict verdict;
  Obstacle obstacle = Obstacle::none;
};

struct AtomicBody {
  std::uint64_t offset = 0;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

struct NoticeBody {
  std::uint64_t value = 0;
  std::uint64_t length = 0;
};

/// What frames cost in credit: about the memory that they take while they wait.
inline constexpr std::size_t eager_overhead = 192;
inline constexpr std::size_t announce_cost = 512;
inline constexpr std::size_t notice_cost = 128;

/// The credit that a whole message, or a frame of a stream, takes.
constexpr std::size_t eager_cost(std::size_t size) noexcept { return size + eager_overhead; }

/// The `stream` frames that have not been drained may cost this much together. So a slow reader
/// holds up its stream, and leaves credit for messages.
inline constexpr std::size_t stream_window = 4 * mib;

/// Unanswered requests may weigh this much together. A write or an atomic weighs 1, and a read 1
/// more for each range.
inline constexpr std::size_t request_window = 4096;
inline constexpr std::size_t import_weight = 64;
inline constexpr std::size_t most_ranges_a_read = 256;

/// Shows that an importer knows a grant's secret, in a way that is good for one connection only.
inline Digest import_proof(const Secret& secret, const Digest& session) {
  return hmac(secret, {bytes_of("import"), session});
}

}  // namespace verbline::detail
