#include "worker/context_info.hpp"

#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <iterator>

#include "ib/rdma_device.hpp"
#include "offload/routines.hpp"
#include "util/errors.hpp"

namespace verbline {
namespace detail {
namespace {

std::string pinning_summary() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY
             ? "the card reads and writes the buffers themselves"
             : fmt::format(
                   "the card reads and writes the buffers, within the RLIMIT_MEMLOCK of {} KiB",
                   limit.rlim_cur / kib);
}

/// The rows that depend on whether there is an RDMA device.
std::vector<Feature> hw_features(const Settings& settings) {
  const std::optional<ib::Port>& port = settings.rdma_port();
  if (!port) {
    const auto emulated = [](const char* name, const char* how) {
      return Feature{.name = name, .support = Support::emulated, .reason = how};
    };
    return {emulated("queue pairs", "the rules of verbs in software, over shm and tcp"),
            emulated("windows", "type 2, in software"),
            emulated("queue-pair atomics", "by the responder's CPU"),
            feature("RDMA transfers", "", "it needs verbs"),
            feature("rdma_cm", "", "it needs verbs")};
  }
  const auto reason_unless = [&](bool has, const char* what) {
    return has ? "" : fmt::format("{} has no {}", port->device, what);
  };
  return {feature("queue pairs", "the card's own; its peers must be on cards too", ""),
          feature("windows", "the card's, of type 2",
                  reason_unless(port->has_windows, "type 2 windows; grants need none")),
          feature("queue-pair atomics", "the card's, which need not exclude a CPU's",
                  reason_unless(port->has_atomics, "atomics")),
          feature("RDMA transfers", pinning_summary(),
                  settings.direct ? "" : "the settings turn direct access off"),
          feature("rdma_cm", "queue pairs connect to programs that use librdmacm",
                  ib::rdma_cm_unavailable_reason())};
}

/// The row of an offload. `emulation` says how the CPU emulates the offload if the device lacks it.
Feature offload(const char* name, bool is_native, const std::string& emulation) {
  return {.name = name,
          .support = is_native ? Support::native : Support::emulated,
          .reason = is_native ? "by the card, through mlx5dv; not yet run on hardware" : emulation};
}

std::vector<Feature> offload_features(const std::optional<ib::Port>& port) {
  const ib::Offloads offloads = port ? port->offloads : ib::Offloads();
  const std::string staged =
      port ? ", through staging buffers; peers reach them by grants alone" : "";
  Feature dc = offload("DC", offloads.dc, "over a bounded cache of connections");
  if (port && !offloads.dc) {
    dc = feature("DC", "", port->device + " has none; it is emulated over shm and tcp");
  }
  std::vector<Feature> rows{
      offload("mkeys", offloads.mkeys, "lists and interleaved layouts, by the CPU" + staged),
      offload("signatures", offloads.has_signatures(),
              fmt::format("by ISA-L, and CRC64 with {}{}", crc64_routines().front().name, staged)),
      offload("AES-XTS", offloads.crypto, "by libgcrypt" + staged),
      offload("memcpy requests", offloads.max_copy != 0, "by the CPU"),
      offload("raw WQEs", offloads.is_mlx5, "decoded and checked by the CPU"),
      std::move(dc)};
  for (Feature& row : rows) {
    if (row.support != Support::native && !offloads.library_problem.empty()) {
      row.reason += "; " + offloads.library_problem;
    }
  }
  return rows;
}

Feature encryption_feature(Encryption encryption) {
  const char* meaning = "TCP that leaves this host is encrypted, and loopback is not";
  if (encryption == Encryption::required) {
    meaning = "all TCP is encrypted, and no RDMA device or UCX peer is used";
  } else if (encryption == Encryption::off) {
    meaning = "TCP is not encrypted if the peer's setting is off too, or on loopback";
  }
  return feature("encryption", fmt::format("{}: {}", to_string(encryption), meaning));
}

void append_table(std::string& text, std::string_view title, const std::vector<Feature>& rows) {
  fmt::format_to(std::back_inserter(text), "{}\n", title);
  for (const Feature& row : rows) {
    fmt::format_to(std::back_inserter(text), "  {:<18} {:<12} {}\n", row.name,
                   to_string(row.support), row.reason);
  }
}

}  // namespace

ContextInfo describe_context(const Settings& settings) {
  ContextInfo info;
  for (const ProviderSlot& slot : settings.providers) {
    const bool is_enabled = settings.transports.contains(slot.id);
    info.transports.push_back(is_enabled ? feature(to_string(slot.id), slot.provider->summary())
                                         : feature(to_string(slot.id), "", slot.unused_reason()));
    slot.provider->describe(info, is_enabled);
  }
  info.features.push_back(encryption_feature(settings.encryption));
  info.features.push_back(
      feature("atomics", "by the initiator's CPU in mapped memory, and otherwise by the owner's"));
  std::ranges::move(hw_features(settings), std::back_inserter(info.features));
  std::ranges::move(offload_features(settings.rdma_port()), std::back_inserter(info.features));
  info.thresholds.insert(
      info.thresholds.end(),
      {{"am eager", whole_frame_limit, "a longer active message has its payload fetched"},
       {"direct piece", max_bulk_copy, "the most that one transfer copies in one turn"}});
  for (const Interface& interface : settings.usable_interfaces()) {
    NetworkInterface& entry = info.interfaces.emplace_back();
    entry.name = interface.name;
    for (const IpAddress& address : interface.addresses) {
      entry.addresses.push_back(address.socket_address().host());
    }
  }
  return info;
}

}  // namespace detail

std::string_view to_string(Support support) noexcept {
  switch (support) {
    case Support::native:
      return "native";
    case Support::emulated:
      return "emulated";
    case Support::unsupported:
      break;
  }
  return "unsupported";
}

std::string to_string(const ContextInfo& info) {
  std::string text;
  detail::append_table(text, "Transports", info.transports);
  if (!info.devices.empty()) {
    detail::append_table(text, "Devices", info.devices);
  }
  detail::append_table(text, "Features", info.features);
  text += "Thresholds, in bytes\n";
  for (const Threshold& each : info.thresholds) {
    text += fmt::format("  {:<18} {:<12} {}\n", each.name, each.bytes, each.meaning);
  }
  text += "Interfaces\n";
  for (const NetworkInterface& each : info.interfaces) {
    text += fmt::format("  {:<18} {}\n", each.name, fmt::join(each.addresses, ", "));
  }
  return text;
}

}  // namespace verbline
