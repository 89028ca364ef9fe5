#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>
#include <verbline/access.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/transport.hpp>

#include "net/ip_address.hpp"
#include "util/codec.hpp"
#include "util/crypto.hpp"

namespace verbline::detail {

/// How to reach a worker.
struct WorkerAddress {
  static constexpr std::size_t max_addresses = 256;
  static constexpr std::size_t max_advertised = 8;
  static constexpr std::size_t max_host_name = 252;

  bool operator==(const WorkerAddress&) const = default;

  /// A random id, from which the name of the worker's Unix socket is derived.
  std::uint64_t worker_id = 0;
  /// Equal for processes in the same network namespace of the same running kernel.
  std::uint64_t network_id = 0;
  Transports transports;
  /// Where the worker accepts TCP connections. Loopback addresses are only for peers with the same
  /// `network_id`.
  std::vector<IpAddress> addresses;
  /// Where the worker's user has said that it can be reached, as through a NAT.
  std::vector<SocketAddress> advertised{};
};

/// The port of a hardware queue pair. The fields are as in `QueuePairParameters`.
struct PortAddress {
  bool operator==(const PortAddress&) const = default;

  std::array<std::byte, 16> gid{};
  std::uint16_t lid = 0;
  std::uint16_t mtu = 0;
  std::uint32_t read_depth = 0;
};

void encode(Encoder& out, const PortAddress& port);
void decode(Decoder& in, PortAddress& port);

struct DescriptorData {
  bool operator==(const DescriptorData&) const = default;

  [[nodiscard]] bool has_queue() const noexcept {
    return kind == Descriptor::Kind::queue_pair || kind == Descriptor::Kind::dc_target;
  }

  Descriptor::Kind kind = Descriptor::Kind::worker;
  WorkerAddress worker;
  /// The secret of the worker, the grant, the queue pair or the DC target.
  Secret secret{};

  // For a grant only. The owner does not trust these copies, and checks its own records.
  std::uint64_t grant_id = 0;
  std::uint64_t size = 0;
  Access access = Access::none;
  bool strict = false;
  bool allow_messages = false;

  // For a queue pair or a DC target only.
  std::uint32_t queue_pair = 0;
  std::uint32_t psn = 0;
  /// Set for a hardware queue pair or DC target. `queue_pair` and `psn` are then the real values.
  std::optional<PortAddress> hw_port{};
  /// For a DC target only.
  std::uint64_t dc_key = 0;
};

inline Descriptor make_descriptor(DescriptorData data) {
  return Internals::make<Descriptor>(std::move(data));
}

inline const DescriptorData& data_of(const Descriptor& descriptor) noexcept {
  return Internals::of(descriptor);
}

}  // namespace verbline::detail
