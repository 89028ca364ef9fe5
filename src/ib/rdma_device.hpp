#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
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

class IbvContext;

/// One worker's use of an RDMA device, shared by its queue pairs and its links.
class RdmaDevice {
 public:
  RdmaDevice(Port chosen, Transport of) : port(std::move(chosen)), transport(of) {}

  /// The worker's one `ibv_context`, which stays open while anything holds it. It is replaced only
  /// if the device has failed, or in a forked child. Any thread may call this.
  std::shared_ptr<const IbvContext> open();

  Port port;
  /// What `QueuePair::transport` reports for the queue pairs of this device.
  Transport transport;
  std::shared_ptr<Counters> counters = std::make_shared<Counters>();

 private:
  std::mutex mutex_;
  std::weak_ptr<const IbvContext> context_;
};

/// Lists this host's ports and chooses one. It loads libibverbs if the kernel shows an RDMA device.
/// Throws only as `choose_port` does.
DeviceList query_devices(const PortConfig& config);

/// Empty if rdma_cm can be used. It loads librdmacm, so call it only if a port has been chosen.
std::string rdma_cm_unavailable_reason();

inline PortAddress port_of(const QueuePairParameters& qp) noexcept {
  return {.gid = qp.gid, .lid = qp.lid, .mtu = qp.mtu, .read_depth = qp.read_depth};
}

inline QueuePairParameters qp_parameters_at(const PortAddress& port, std::uint32_t number,
                                            std::uint32_t psn) noexcept {
  return {.gid = port.gid,
          .lid = port.lid,
          .mtu = port.mtu,
          .number = number,
          .psn = psn,
          .read_depth = port.read_depth};
}

}  // namespace verbline::detail::ib
