#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "ib/ibv_qp.hpp"
#include "ib/mlx5/mlx5_query.hpp"
#include "util/errors.hpp"

// What the devices of this machine report.

namespace verbline::detail::ib {
namespace {

/// No device reports how much it can send inline, so these are tried in turn.
constexpr std::array<std::uint32_t, 7> inline_sizes{256, 208, 128, 96, 64, 32, 0};

constexpr std::uint32_t soft_roce_vendor = 0xff'ffff;

std::uint32_t as_count(int reported) noexcept {
  return static_cast<std::uint32_t>(std::max(reported, 0));
}

std::vector<Gid> gids_of(ibv_context* context, std::uint8_t port, int table_size) {
  // A table may have room for a thousand, of which the first few are in use.
  constexpr std::uint32_t max_gap = 16;
  std::vector<Gid> gids;
  std::uint32_t gap = 0;
  for (std::uint32_t index = 0; index < std::min(as_count(table_size), 256U) && gap < max_gap;
       ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port, index, &entry, 0) != 0) {
      ++gap;
      continue;
    }
    gap = 0;
    Gid& gid = gids.emplace_back();
    gid.index = index;
    std::memcpy(gid.value.data(), &entry.gid, gid.value.size());
    if (entry.gid_type != IBV_GID_TYPE_IB) {
      gid.kind = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? Gid::Kind::roce_v2 : Gid::Kind::roce_v1;
      std::array<char, IF_NAMESIZE> name{};
      gid.interface =
          ::if_indextoname(entry.ndev_ifindex, name.data()) != nullptr ? name.data() : "";
    }
  }
  return gids;
}

Port query_port(ibv_context* context, const ibv_device_attr& device, std::uint8_t number) {
  Port port;
  port.device = ibv_get_device_name(context->device);
  port.number = number;
  ibv_port_attr facts{};
  if (const int error = ibv_query_port(context, number, &facts); error != 0) {
    port.unavailable_reason = "ibv_query_port: " + errno_text(error);
    return port;
  }
  if (context->device->transport_type != IBV_TRANSPORT_IB) {
    port.unavailable_reason = "it is neither InfiniBand nor RoCE";
  } else if (facts.state != IBV_PORT_ACTIVE) {
    port.unavailable_reason = fmt::format("its state is {}", ibv_port_state_str(facts.state));
  }
  port.gids = gids_of(context, number, facts.gid_tbl_len);
  port.lid = facts.lid;
  port.needs_route_header = (facts.flags & IBV_QPF_GRH_REQUIRED) != 0;
  port.mtu = 128U << static_cast<unsigned>(facts.active_mtu);
  port.read_depth =
      std::min({as_count(device.max_qp_rd_atom), as_count(device.max_qp_init_rd_atom), 255U});
  port.max_buffers = as_count(device.max_sge);
  port.max_requests = as_count(device.max_qp_wr);
  port.max_shared_buffers = as_count(device.max_srq_sge);
  port.max_shared_requests = device.max_srq > 0 ? as_count(device.max_srq_wr) : 0;
  port.max_completions = as_count(device.max_cqe);
  port.max_message = facts.max_msg_sz;
  port.has_windows = (device.device_cap_flags &
                      (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0;
  port.has_atomics = device.atomic_cap != IBV_ATOMIC_NONE;
  port.is_soft_roce = device.vendor_id == soft_roce_vendor;
  return port;
}

std::vector<Port> list_ports() {
  std::vector<Port> ports;
  const IbvDeviceList list;
  for (ibv_device* device : list.devices()) {
    const OpenDevice context(ibv_open_device(device));
    ibv_device_attr facts{};
    if (const int error = context ? ibv_query_device(context.get(), &facts) : errno;
        !context || error != 0) {
      Port& port = ports.emplace_back();
      port.device = ibv_get_device_name(device);
      port.number = 1;
      port.unavailable_reason = "it cannot be opened: " + errno_text(error);
      continue;
    }
    for (unsigned number = 1; number <= facts.phys_port_cnt; ++number) {
      ports.push_back(query_port(context.get(), facts, static_cast<std::uint8_t>(number)));
    }
  }
  return ports;
}

/// Whether the device makes a reliable queue pair that sends so much inline.
bool makes_pair(const IbvContext& ibv, std::uint32_t max_inline) {
  const Pd domain = ibv.make_domain();
  const IbvCq completions = ibv.make_smallest_queue();
  try {
    const IbvQp pair(ibv, {.domain = domain.get(),
                           .send_completions = completions.get(),
                           .receive_completions = completions.get(),
                           .max_inline = max_inline});
    return true;
  } catch (const Error& error) {
    // Whatever is wrong with any size is wrong with none too.
    if (max_inline == 0 && error.code() != std::errc::invalid_argument &&
        error.code() != std::errc::not_supported &&
        error.code() != std::errc::function_not_supported) {
      throw;
    }
    return false;
  }
}

/// Nothing if it makes no reliable queue pair at all.
std::optional<std::uint32_t> inline_limit(const Port& port, const PortConfig& config) {
  const IbvContext ibv(port, std::make_shared<Counters>());
  if (config.max_inline && makes_pair(ibv, *config.max_inline)) {
    return config.max_inline;
  }
  const auto* size =
      std::ranges::find_if(inline_sizes, [&](std::uint32_t each) { return makes_pair(ibv, each); });
  return size != inline_sizes.end() ? std::optional(*size) : std::nullopt;
}

}  // namespace

DeviceList query_devices(const PortConfig& config) {
  if (::access("/sys/class/infiniband_verbs", F_OK) != 0 &&
      ::access("/dev/infiniband", F_OK) != 0) {
    return {.ports = {},
            .chosen = std::nullopt,
            .unavailable_reason = "there is no RDMA device: the kernel has not loaded ib_uverbs"};
  }
  // Each round but the last rules one port out.
  DeviceList found = choose(list_ports(), config);
  for (; found.chosen; found = choose(std::move(found.ports), config)) {
    std::string unavailable_reason = "it has no reliable connected (RC) queue pairs";
    std::optional<std::uint32_t> limit;
    try {
      found.chosen->offloads = find_offloads(*found.chosen);
      limit = inline_limit(*found.chosen, config);
    } catch (const Error& error) {
      unavailable_reason = error.what();
    }
    if (!limit) {
      std::ranges::find(found.ports, found.chosen->name(), &Port::name)->unavailable_reason =
          unavailable_reason;
      continue;
    }
    if (config.max_inline && limit != config.max_inline) {
      throw make_error(Errc::invalid_argument,
                       "the verbs setting max_inline is {}, which {} refuses; it takes {}",
                       *config.max_inline, found.chosen->name(), *limit);
    }
    found.chosen->max_inline = *limit;
    break;
  }
  return found;
}

}  // namespace verbline::detail::ib
