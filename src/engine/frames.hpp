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

namespace verbline::detail::engine {

/// Each comment gives the header's word, and then the payload.
enum class FrameType : std::uint8_t {
  // From the requester
  hello = 64,  ///< `identity` of its queue pair, or a DC initiator's key.
  request,     ///< Remote address; `RequestHead`, then `Operands` or all of a short message.
  data,        ///< Nothing; the next bytes of a long message.
  restart,     ///< Nothing. The request that was turned away comes next.

  // From the responder
  ack,     ///< The number of the next request.
  result,  ///< Request number; the next bytes of a read, or an atomic's old value.
  nak,     ///< Request number. It has failed, with the `Status` in the flags.
  again,   ///< Request number. It is turned away, and the flags hold the `Status` for giving up.
  resume,  ///< Nothing. Asks for a `restart`.
};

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

inline constexpr std::size_t longest_short_message = whole_frame_limit - sizeof(RequestHead);

/// How many reads and atomics may be unanswered.
inline constexpr std::size_t most_fetches = 64;

}  // namespace verbline::detail::engine
