#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>
#include <verbline/counters.hpp>
#include <verbline/peer_id.hpp>
#include <verbline/transport.hpp>

namespace verbline {

/// One open connection in `WorkerMetrics`.
struct PeerMetrics {
  PeerId id = PeerId::none;
  /// As `Endpoint::name`.
  std::string name;
  Transport transport{};
  EndpointCounters counters;
  std::uint64_t open_leases = 0;
};

/// One open grant in `WorkerMetrics`.
struct GrantMetrics {
  /// Numbers the worker's grants, from 1.
  std::uint64_t id = 0;
  /// `GrantOptions::name`.
  std::string name;
  std::uint64_t size = 0;
  GrantCounters counters;
};

/// What a worker is doing and has done, as `Worker::metrics` returns it. It is a plain value, so it
/// can be passed to another thread.
struct WorkerMetrics {
  /// The id that descriptors and `Worker::print_info` show. Each `Worker::start` changes it.
  std::uint64_t worker_id = 0;
  WorkerCounters counters;
  /// `WorkerOptions::unmatched_budget`, and `Worker::unmatched_bytes`.
  std::uint64_t unmatched_budget = 0;
  std::uint64_t unmatched_bytes = 0;
  std::uint64_t open_connections = 0;
  std::uint64_t open_grants = 0;
  std::uint64_t open_leases = 0;
  /// Both are in the order of their ids.
  std::vector<PeerMetrics> peers;
  std::vector<GrantMetrics> grants;
};

/// The metrics in the text format of Prometheus. Each sample has the label `worker`. In the values
/// of labels, whatever is not printable ASCII is escaped. For fewer series, clear `peers` or
/// `grants` first; the totals of the worker include them anyway.
std::string to_prometheus(const WorkerMetrics& metrics);

/// The same for several workers, as one text.
std::string to_prometheus(std::span<const WorkerMetrics> workers);

}  // namespace verbline
