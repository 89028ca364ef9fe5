#pragma once

#include <cstdint>
#include <string>

namespace verbline {

/// Statistics of one connection. Only `unmatched_bytes` ever decreases.
struct EndpointCounters {
  /// Tagged and active messages. A rendezvous message counts when its send, or its receive, has
  /// succeeded, except that an active message counts as received when its header arrives. A
  /// truncated message counts as sent, and counts as received only if it was short.
  std::uint64_t messages_sent = 0;
  std::uint64_t messages_received = 0;
  /// The bytes of those messages, with their headers, and of the stream.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  /// Sends that used the rendezvous protocol, and so waited for their receive.
  std::uint64_t announced_messages = 0;
  /// Messages that arrived before their receive. A short tagged message then needs an extra copy.
  std::uint64_t unexpected_messages = 0;
  /// How much of `WorkerOptions::unmatched_budget` the peer's unread messages, stream bytes and
  /// notices use now.
  std::uint64_t unmatched_bytes = 0;

  /// Writes, reads and atomics that this side started and that have succeeded.
  std::uint64_t writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t atomics = 0;
  /// The bytes of those writes and reads, and of the rendezvous messages that this side received,
  /// for each `AccessPath`.
  std::uint64_t mapped_bytes = 0;
  std::uint64_t kernel_bytes = 0;
  std::uint64_t device_bytes = 0;
  std::uint64_t framed_bytes = 0;

  /// How often this side has run out of credit, and has had to ask the peer for more.
  std::uint64_t credit_stalls = 0;
  /// How often this side's stream has waited for the peer's program to read.
  std::uint64_t stream_stalls = 0;
  /// How often the shared-memory ring, the socket or the RDMA send queue was full.
  std::uint64_t link_stalls = 0;

  /// This side's reads, writes and atomics that have failed with `access_denied`.
  std::uint64_t accesses_denied = 0;
  /// The peer's imports and requests that this side has refused. A Verbline peer checks bounds and
  /// rights before it sends a request, so the usual cause is a revoked grant.
  std::uint64_t peer_accesses_denied = 0;

  /// The peer's reads, writes and atomics that this side's worker has served.
  std::uint64_t served_bytes_read = 0;
  std::uint64_t served_bytes_written = 0;
  std::uint64_t served_atomics = 0;
  /// The peer's own count of the accesses that this side's worker does not see; see
  /// `GrantCounters::reported`.
  std::uint64_t reported_bytes_read = 0;
  std::uint64_t reported_bytes_written = 0;
  std::uint64_t reported_atomics = 0;
  std::uint64_t reported_refusals = 0;

  /// Responses that were dropped, because their `Endpoint::call` had ended.
  std::uint64_t late_responses = 0;

  EndpointCounters& operator+=(const EndpointCounters& other) noexcept;
  bool operator==(const EndpointCounters&) const = default;
};

/// What peers have done with granted memory.
struct AccessCounters {
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  std::uint64_t atomics = 0;
  std::uint64_t refusals = 0;

  AccessCounters& operator+=(const AccessCounters& other) noexcept;
  bool operator==(const AccessCounters&) const = default;
};

/// Statistics of one grant and its leases. Only `open_leases` ever decreases.
struct GrantCounters {
  /// The accesses on `AccessPath::framed`, which the worker serves and counts exactly.
  AccessCounters served;
  /// The accesses on the other paths, and the refusals that a peer finds by itself. The worker does
  /// not see those, so each peer reports its own count: within a second if its worker makes
  /// progress, and when it ends the connection. The count lacks transfers that failed part-way, and
  /// the last second of a peer that was killed or is stopped. Nothing checks that it is true.
  AccessCounters reported;
  std::uint64_t leases_made = 0;
  /// The leases that their deadline has revoked.
  std::uint64_t leases_expired = 0;
  std::uint64_t open_leases = 0;

  bool operator==(const GrantCounters&) const = default;
};

/// Statistics of a worker's endpoints. Queue pairs are not counted: they report through their
/// completions.
struct WorkerCounters {
  /// The sum over all connections, including those that have ended.
  EndpointCounters endpoints;
  std::uint64_t connections_made = 0;
  /// Connections that ended because the peer died, aborted or broke the protocol.
  std::uint64_t connections_lost = 0;
  /// Incoming connections that failed the handshake. The log gives the reason at the level `info`.
  std::uint64_t callers_refused = 0;

  bool operator==(const WorkerCounters&) const = default;
};

/// Formats the counters that are not zero on one line, such as "messages_sent=2 bytes_sent=16".
std::string to_string(const EndpointCounters& counters);
std::string to_string(const WorkerCounters& counters);

}  // namespace verbline
