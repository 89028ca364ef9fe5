#pragma once

#include <cstdint>
#include <string>

namespace verbline {

/// What a connection has done so far. Only `unmatched_bytes` ever falls.
struct EndpointCounters {
  /// Tagged and active messages. One that is announced counts when its send, or its receive, has
  /// succeeded; but an active one is received when its header has come. A truncated one counts as
  /// sent, and as received only if it was short.
  std::uint64_t messages_sent = 0;
  std::uint64_t messages_received = 0;
  /// The bytes of those messages, with their headers, and of the stream.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  /// Sends that were announced, and so waited for their receive.
  std::uint64_t announced_messages = 0;
  /// Messages that came before their receive. A short tagged one is then copied once more.
  std::uint64_t unexpected_messages = 0;
  /// What the peer's unread messages, stream and notices take of the budget now.
  std::uint64_t unmatched_bytes = 0;

  /// This side's that have succeeded.
  std::uint64_t writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t atomics = 0;
  /// The bytes of those writes and reads, and of the announced messages that this side received,
  /// by the `AccessPath` that they took.
  std::uint64_t mapped_bytes = 0;
  std::uint64_t kernel_bytes = 0;
  std::uint64_t device_bytes = 0;
  std::uint64_t framed_bytes = 0;

  /// How often this side has run out of credit, and has had to ask the peer for more.
  std::uint64_t credit_stalls = 0;
  /// How often its stream has waited for the peer's program to read.
  std::uint64_t stream_stalls = 0;
  /// How often the ring, the socket or the card's queue was full.
  std::uint64_t link_stalls = 0;

  /// This side's reads, writes and atomics that have failed with `access_denied`.
  std::uint64_t accesses_denied = 0;
  /// The peer's imports and requests that this side has refused. A Verbline peer checks bounds and
  /// rights before it asks, so as a rule these are for revoked grants.
  std::uint64_t peer_accesses_denied = 0;

  EndpointCounters& operator+=(const EndpointCounters& other) noexcept;
  bool operator==(const EndpointCounters&) const = default;
};

/// What a worker's endpoints have done so far. Queue pairs report in their completions instead.
struct WorkerCounters {
  /// The sum over all connections, also those that have ended.
  EndpointCounters endpoints;
  std::uint64_t connections_made = 0;
  /// Those that ended because the peer died, aborted or broke the protocol.
  std::uint64_t connections_lost = 0;
  /// Callers that did not get through the handshake. The log says why, at the level `info`.
  std::uint64_t callers_refused = 0;

  bool operator==(const WorkerCounters&) const = default;
};

/// Those that are not zero, in one line, as "messages_sent=2 bytes_sent=16".
std::string to_string(const EndpointCounters& counters);
std::string to_string(const WorkerCounters& counters);

}  // namespace verbline
