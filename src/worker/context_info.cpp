#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <verbline/context.hpp>

#include "connect/settings.hpp"
#include "descriptor/transport_bits.hpp"
#include "offload/routines.hpp"
#include "transport/shm/shm_link.hpp"
#include "transport/tcp/tcp_link.hpp"
#include "transport/verbs/back_end.hpp"
#include "ucx/back_end.hpp"
#include "util/errors.hpp"
#include "util/os/barrier.hpp"
#include "util/os/rseq.hpp"
#include "util/os/valgrind.hpp"
#include "util/text.hpp"

namespace verbline {
namespace detail {
namespace {

/// A feature that works as `how` says, unless there is an obstacle.
Feature feature(std::string_view name, std::string_view how,
                const std::string& unavailable_reason) {
  return {.name = std::string(name),
          .support = unavailable_reason.empty() ? Support::native : Support::unsupported,
          .reason = unavailable_reason.empty() ? std::string(how) : unavailable_reason};
}

std::string watch_unavailable_reason() {
  return Process::open(::getpid()) != nullptr ? "" : "pidfd_open: " + errno_text();
}

std::string direct_unavailable_reason(const Settings& settings) {
  if (!settings.transports.contains(Transport::shm)) {
    return "it needs shm";
  }
  if (!settings.direct) {
    return "the settings turn direct access off";
  }
  if (is_under_memcheck()) {
    return "Valgrind's memcheck would not see what a peer writes";
  }
  const auto self = Process::open(::getpid());
  if (self == nullptr) {
    return watch_unavailable_reason();
  }
  return self->is_observable() ? "" : "/proc does not show this process's threads";
}

std::string kernel_copy_unavailable_reason() {
  const int source = 1;
  int copy = 0;
  const iovec to = local_range(bytes_of(copy));
  const iovec from = local_range(bytes_of(source));
  if (::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) < 0) {
    return "process_vm_readv: " + errno_text();
  }
  const std::string scope = read_small_file("/proc/sys/kernel/yama/ptrace_scope");
  const char level = scope.empty() ? '0' : scope[0];
  if (level >= '3' || (level != '0' && ::geteuid() != 0)) {
    return fmt::format("Yama's ptrace_scope is {}, so such copies go through the ring", level);
  }
  return {};
}

std::string transport_summary(Transport transport, const Settings& settings) {
  if (transport == Transport::verbs && settings.cards.chosen) {
    return fmt::format("RC queue pairs of {}; this has been run on Soft-RoCE only",
                       settings.cards.chosen->name());
  }
  return transport == Transport::shm ? "rings in shared memory, within one network namespace"
                                     : "one connection for each peer, not encrypted";
}

std::vector<Feature> devices(const verbs::DeviceList& cards) {
  std::vector<Feature> rows;
  for (const verbs::Port& port : cards.ports) {
    if (cards.chosen && cards.chosen->name() == port.name()) {
      rows.push_back(
          feature(port.name(),
                  fmt::format("{}, {} reads at a time, {} bytes inline", describe(*cards.chosen),
                              cards.chosen->read_depth, cards.chosen->max_inline),
                  ""));
    } else {
      rows.push_back(feature(port.name(), "",
                             port.unavailable_reason.empty()
                                 ? "another is in use; see VERBLINE_VERBS_DEVICE"
                                 : port.unavailable_reason));
    }
  }
  return rows;
}

std::string pinning_summary() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY
             ? "the card reads and writes the buffers themselves"
             : fmt::format(
                   "the card reads and writes the buffers, within the RLIMIT_MEMLOCK of {} KiB",
                   limit.rlim_cur / kib);
}

/// The rows that depend on whether there is a card.
std::vector<Feature> hw_features(const Settings& settings) {
  const std::optional<verbs::Port>& port = settings.cards.chosen;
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
  const auto lacking = [&](bool has, const char* what) {
    return has ? "" : fmt::format("{} has no {}", port->device, what);
  };
  return {feature("queue pairs", "the card's own; its peers must be on cards too", ""),
          feature("windows", "the card's, of type 2",
                  lacking(port->has_windows, "type 2 windows; grants need none")),
          feature("queue-pair atomics", "the card's, which need not exclude a CPU's",
                  lacking(port->has_atomics, "atomics")),
          feature("RDMA transfers", pinning_summary(),
                  settings.direct ? "" : "the settings turn direct access off"),
          feature("rdma_cm", "queue pairs connect to programs that use librdmacm",
                  ::access("/dev/infiniband/rdma_cm", R_OK | W_OK) == 0
                      ? ""
                      : "/dev/infiniband/rdma_cm: " + errno_text())};
}

/// A feature that the card has or else, if there is a way, the processor stands in for.
Feature offload(const char* name, bool is_native, const std::string& instead) {
  return {.name = name,
          .support = is_native ? Support::native : Support::emulated,
          .reason = is_native ? "by the card, through mlx5dv; not yet run on hardware" : instead};
}

std::vector<Feature> offload_features(const std::optional<verbs::Port>& port) {
  const verbs::Offloads card = port ? port->offloads : verbs::Offloads();
  const std::string staged =
      port ? ", through staging buffers; peers reach them by grants alone" : "";
  Feature dc = offload("DC", card.dc, "over a bounded cache of connections");
  if (port && !card.dc) {
    dc = feature("DC", "", port->device + " has none; it is emulated over shm and tcp");
  }
  return {
      offload("mkeys", card.mkeys, "lists and interleaved layouts, by the CPU" + staged),
      offload("signatures", card.has_signatures(),
              fmt::format("by ISA-L, and CRC64 with {}{}", crc64_routines().front().name, staged)),
      offload("AES-XTS", card.crypto, "by libgcrypt" + staged),
      offload("memcpy requests", card.max_copy != 0, "by the CPU"),
      offload("raw WQEs", card.is_mlx5, "decoded and checked by the CPU"),
      std::move(dc)};
}

std::vector<Feature> features(const Settings& settings) {
  const std::string direct = direct_unavailable_reason(settings);
  return {
      feature("mapped copies", "a same-user peer maps allocated memory, and copies by itself",
              direct.empty() && !prepare_rseq() ? "this process has no restartable sequences (rseq)"
                                                : direct),
      feature("kernel copies", "large messages and registered memory take one copy, by the kernel",
              direct.empty() ? kernel_copy_unavailable_reason() : direct),
      feature("fence-free sends", "a worker that goes to sleep pays for the fence, with membarrier",
              register_for_membarrier() ? "" : "membarrier: " + errno_text()),
      feature("process watch", "a peer's death is seen even while its child holds the socket",
              watch_unavailable_reason()),
      feature("atomics", "by the initiator's CPU in mapped memory, and otherwise by the owner's",
              ""),
  };
}

/// UCX itself is not asked, since loading it installs signal handlers.
std::vector<Feature> ucx_features() {
  const std::string version = ucx::built_against();
  if (version.empty()) {
    return {feature("UCX peers", "", "this build has no UCX component")};
  }
  return {
      feature("UCX peers",
              fmt::format("built against UCX {}, which is loaded on first use", version), ""),
      {.name = "UCX cancelling",
       .support = Support::emulated,
       .reason = "every buffer is copied, so it is free at once; what UCX has still arrives"},
      feature("UCX key checks", "", "UCX checks no key or bound, and cannot revoke an export"),
      feature("UCX budget", "", "UCX holds no sender back, so unread messages take any memory"),
      feature("UCX tag senders", "", "UCX does not say who sent a tagged message"),
      feature("UCX half-close", "", "UCX cannot end one direction of a stream, nor give notices")};
}

std::vector<Threshold> thresholds() {
  return {
      {"shm inline", shm::inline_limit, "a message up to this size takes one cache line"},
      {"shm eager", shm::link_traits.eager_limit, "a longer message waits for its receive"},
      {"tcp eager", tcp::link_traits.eager_limit, "a longer message waits for its receive"},
      {"verbs bounce", verbs::segment_size,
       "a longer unregistered buffer is registered, not copied"},
      {"verbs eager", verbs::eager_limit, "a longer message waits for its receive"},
      {"am eager", whole_frame_limit, "a longer active message has its payload fetched"},
      {"direct piece", DirectAccess::max_copy, "the most that one transfer copies in one turn"},
  };
}

void append_table(std::string& text, std::string_view title, const std::vector<Feature>& rows) {
  fmt::format_to(std::back_inserter(text), "{}\n", title);
  for (const Feature& row : rows) {
    fmt::format_to(std::back_inserter(text), "  {:<18} {:<12} {}\n", row.name,
                   to_string(row.support), row.reason);
  }
}

}  // namespace
}  // namespace detail

ContextInfo Context::info() const {
  ContextInfo info;
  for (const Transport transport : detail::all_transports) {
    info.transports.push_back(
        detail::feature(to_string(transport), detail::transport_summary(transport, *settings_),
                        transports().contains(transport) ? "" : settings_->why_not(transport)));
  }
  info.devices = detail::devices(settings_->cards);
  info.features = detail::features(*settings_);
  std::ranges::move(detail::hw_features(*settings_), std::back_inserter(info.features));
  std::ranges::move(detail::offload_features(settings_->cards.chosen),
                    std::back_inserter(info.features));
  std::ranges::move(detail::ucx_features(), std::back_inserter(info.features));
  info.thresholds = detail::thresholds();
  for (const detail::Interface& interface : settings_->usable_interfaces()) {
    NetworkInterface& entry = info.interfaces.emplace_back();
    entry.name = interface.name;
    for (const detail::IpAddress& address : interface.addresses) {
      entry.addresses.push_back(address.socket_address().host());
    }
  }
  return info;
}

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
