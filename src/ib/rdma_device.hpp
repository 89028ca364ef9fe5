#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <verbline/queue_pair.hpp>
#include <verbline/transport.hpp>

#include "descriptor/descriptor_data.hpp"
#include "ib/port.hpp"
#include "ib/psn.hpp"

// What the layers above see of an RDMA device. This header includes nothing of rdma-core, so it
// also serves a build without verbs.

namespace verbline::detail::ib {

/// The counts behind `VerbsCounters`. They are atomic because a handshake counts on the progress
/// thread, without the worker lock.
struct Counters {
  using Count = std::atomic<std::uint64_t>;

  static void add(Count& count, std::uint64_t more = 1) noexcept {
    count.fetch_add(more, std::memory_order_relaxed);
  }

  Count doorbells;
  Count requests;
  Count inline_requests;
  Count receive_doorbells;
  Count send_completions;
  Count receive_completions;
  Count copied_bytes;
  Count registrations;
};

/// One worker's use of an RDMA device, shared by its queue pairs and its links.
struct RdmaDevice {
  RdmaDevice(Port chosen, Transport of) : port(std::move(chosen)), transport(of) {}

  Port port;
  /// What `QueuePair::transport` reports for the queue pairs of this device.
  Transport transport;
  std::shared_ptr<Counters> counters = std::make_shared<Counters>();
};

/// Lists this machine's ports and chooses one. Throws only as `choose` does.
DeviceList query_devices(const PortConfig& config);

inline PortAddress port_of(const QueuePairParameters& qp) noexcept {
  return {.gid = qp.gid, .lid = qp.lid, .mtu = qp.mtu, .read_depth = qp.read_depth};
}

inline QueuePairParameters pair_at(const PortAddress& port, std::uint32_t number,
                                   std::uint32_t psn) noexcept {
  return {.gid = port.gid,
          .lid = port.lid,
          .mtu = port.mtu,
          .number = number,
          .psn = psn,
          .read_depth = port.read_depth};
}

}  // namespace verbline::detail::ib
