#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/completion.hpp>

#include "qp/soft/keys/key_fault.hpp"
#include "transport/link.hpp"

// The wire protocol between two software QPs. Any change here needs a new wire version.
//
// Each direction has its own link, or its own half of a link over a network. Requests are numbered
// from zero in the order of sending, and every response acknowledges all requests before the
// request that it names. A responder that cannot accept a request yet sends an RNR NAK, discards
// all later requests, and asks for a retransmission when it is ready. So a responder never buffers
// more than one message, and never stops reading its link.
//
// A message that finds no receive WQE crosses the link twice. To avoid that, a requester may first
// send a `probe`. The responder answers with credits, each of which reserves a receive WQE for one
// message.

namespace verbline::detail::soft {

/// Each comment gives the meaning of the header's word and, after a semicolon, the payload.
enum class FrameType : std::uint8_t {
  // From the requester
  hello = 64,  ///< The `identity` of its QP, or a DC initiator's access key.
  request,     ///< Remote address; `RequestHead`, then `Operands` or all of a short message.
  data,        ///< Nothing; the next bytes of a long message.
  restart,     ///< Nothing. The retransmission after an `rnr_nak` starts with the next frame.

  // From the responder
  ack,      ///< The number of the next request.
  result,   ///< Request number; the next bytes of a read, or an atomic's old value.
  nak,      ///< Number of the failed request. The flags are `nak_flags`.
  rnr_nak,  ///< Number of the discarded request. The flags hold its `Status` after a timeout.
  resume,   ///< Credits. Asks for a `restart`.

  probe,   ///< From the requester. Credits wanted; the next request's `RequestHead`. It gets
           ///< the `nak` or `rnr_nak` that the request would get, or else a `credit`.
  credit,  ///< From the responder. Credits, at least one.

  end,  ///< Nothing. Its sender's half of a link has ended: the responder if the flags are 1.

  datagram,  ///< On a link of its own. The QPN of the target; `DatagramHead`, then the message.
};

constexpr bool is_response(FrameType type) noexcept {
  return (type >= FrameType::ack && type <= FrameType::resume) || type == FrameType::credit;
}

/// The flags of a `nak` have the `Status` in their low half, and the `Refusal` in their high half.
constexpr std::uint8_t nak_flags(Status status, Refusal refusal) noexcept {
  return static_cast<std::uint8_t>(static_cast<unsigned>(status) |
                                   (static_cast<unsigned>(refusal) << 4U));
}

/// In the flags of a `request`: a `RemoteKey` of the requester's buffer follows the `RequestHead`,
/// and the responder copies the message or the result of the read itself. An `ack` completes it.
///
/// In the flags of a `resume`: the responder could not do that, and wants the request in frames.
inline constexpr std::uint8_t direct = 1;

/// In the flags of a `resume` to a UC QP: the discarded message is dropped. The requester completes
/// it, and the next request takes its number.
inline constexpr std::uint8_t dropped = 2;

/// The word by which an RC QP identifies itself: its QPN and its PSN.
constexpr std::uint64_t identity(std::uint32_t number, std::uint32_t psn) noexcept {
  return (std::uint64_t{number} << 32U) | psn;
}

struct RequestHead {
  std::uint32_t length = 0;
  /// The rkey, or the key that a send with invalidate names.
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

/// A message up to this size travels in its `request` frame, and a longer one in `data` frames.
inline constexpr std::size_t max_short_message = whole_frame_limit - sizeof(RequestHead);

/// A `probe` asks for credits for the messages among the next requests, up to this many requests.
inline constexpr std::uint32_t max_probed_requests = 64;

/// The largest number of reads and atomics in flight.
inline constexpr std::size_t max_fetches = 64;

}  // namespace verbline::detail::soft
