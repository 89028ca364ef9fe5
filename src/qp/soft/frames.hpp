#pragma once

#include <cstddef>
#include <cstdint>

#include "transport/link.hpp"

// The frames between two queue pairs. Changing any of this changes the wire version.
//
// Each direction has a link of its own, which its requester makes. Requests are numbered from zero
// by their order, and every answer confirms all requests before the one that it names. A responder
// that cannot take a request yet turns it away, and discards all that follow; later it asks for
// them again. So it never holds more than one message, and never stops reading.
//
// A message that finds no receive would cross the link twice. So a requester may ask first, with a
// `probe`. The responder answers with credits, each of which reserves a receive for one message.

namespace verbline::detail::soft {

/// Each comment gives the header's word, and then the payload.
enum class FrameType : std::uint8_t {
  // From the requester
  hello = 64,  ///< `identity` of its queue pair, or a DC initiator's key.
  request,     ///< Remote address; `RequestHead`, then `Operands` or all of a short message.
  data,        ///< Nothing; the next bytes of a long message.
  restart,     ///< Nothing. The request that was turned away comes next.

  // From the responder
  ack,      ///< The number of the next request.
  result,   ///< Request number; the next bytes of a read, or an atomic's old value.
  nak,      ///< Request number. It has failed, with the `Status` and `memory_fault` in the flags.
  rnr_nak,  ///< Request number. It is turned away, and the flags hold the `Status` for giving up.
  resume,   ///< Credits. Asks for a `restart`.

  probe,   ///< From the requester. How many credits it wants; the next request's `RequestHead`. It
           ///< is refused or turned away as that request would be, or answered with `credit`.
  credit,  ///< From the responder. Credits, at least one.
};

/// In the flags of a `nak`: the keys allowed the request, but the memory could not be accessed.
inline constexpr std::uint8_t memory_fault = 0x80;

constexpr std::uint64_t identity(std::uint32_t number, std::uint32_t psn) noexcept {
  return (std::uint64_t{number} << 32U) | psn;
}

struct RequestHead {
  std::uint32_t length = 0;
  /// The remote key, or the one to invalidate.
  std::uint32_t key = 0;
  std::uint32_t immediate = 0;
  std::uint8_t opcode = 0;
  std::uint8_t solicited = 0;
  std::uint16_t reserved = 0;
};

struct Operands {
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

inline constexpr std::size_t max_short_message = whole_frame_limit - sizeof(RequestHead);

/// A `probe` is for the messages among this many requests.
inline constexpr std::uint32_t max_probed_requests = 64;

/// How many reads and atomics may be unanswered.
inline constexpr std::size_t max_fetches = 64;

}  // namespace verbline::detail::soft
