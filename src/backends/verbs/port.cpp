#include "backends/verbs/port.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "transport/ip_address.hpp"

namespace verbline::detail::verbs {
namespace {

/// More gains nothing on the cards that report more, and each takes room in the responder.
constexpr std::uint32_t usual_read_depth = 16;

/// Lower is better. A routable RoCE v2 address reaches the most peers.
int rank(const Gid& gid) noexcept {
  if (gid.kind != Gid::Kind::roce_v2) {
    return gid.kind == Gid::Kind::infiniband ? 0 : 4;
  }
  if (gid.value[0] == std::byte{0xfe} && (gid.value[1] & std::byte{0xc0}) == std::byte{0x80}) {
    return 3;
  }
  const bool is_ipv4 = gid.value[0] == std::byte{0} && gid.value[10] == std::byte{0xff};
  return is_ipv4 ? 1 : 2;
}

bool is_allowed(const Gid& gid, const Wishes& wishes) {
  if (gid.kind == Gid::Kind::infiniband || wishes.interfaces.empty()) {
    return !wishes.confined;
  }
  return std::ranges::find(wishes.interfaces, gid.interface) != wishes.interfaces.end();
}

bool is_named(const Port& port, const Wishes& wishes) {
  return wishes.device.empty() || wishes.device == port.device || wishes.device == port.name();
}

/// Returns why there is none.
std::string choose_gid(Port& port, const Wishes& wishes) {
  std::vector<Gid> gids = port.gids;
  if (wishes.gid_index) {
    std::erase_if(gids, [&](const Gid& gid) { return gid.index != *wishes.gid_index; });
  }
  if (gids.empty()) {
    return wishes.gid_index ? fmt::format("it has no GID of index {}", *wishes.gid_index)
                            : "it has no GID";
  }
  std::erase_if(gids, [&](const Gid& gid) { return !is_allowed(gid, wishes); });
  if (gids.empty()) {
    return "it is on none of the interfaces that the settings allow";
  }
  port.gid = *std::ranges::min_element(gids, {}, rank);
  return {};
}

void lower(std::uint32_t& value, std::uint32_t usual, std::optional<std::uint32_t> wish,
           const char* name, const Port& port) {
  if (wish && *wish > value) {
    throw make_error(Errc::invalid_argument, "the verbs setting {} is {}, and the most on {} is {}",
                     name, *wish, port.name(), value);
  }
  value = wish.value_or(std::min(value, usual));
}

}  // namespace

std::string Port::name() const { return fmt::format("{}:{}", device, number); }

Survey choose(std::vector<Port> ports, const Wishes& wishes) {
  Survey survey;
  std::vector<std::string> names;
  std::vector<std::string> obstacles;
  for (Port& port : ports) {
    names.push_back(port.name());
    if (!is_named(port, wishes)) {
      port.obstacle = "the settings name another";
      continue;
    }
    if (port.obstacle.empty()) {
      port.obstacle = choose_gid(port, wishes);
    }
    if (!port.obstacle.empty()) {
      obstacles.push_back(fmt::format("{}: {}", port.name(), port.obstacle));
    } else if (!survey.chosen || rank(port.gid) < rank(survey.chosen->gid)) {
      survey.chosen = port;
    }
  }
  if (survey.chosen) {
    Port& port = *survey.chosen;
    lower(port.mtu, port.mtu, wishes.mtu, "mtu", port);
    lower(port.read_depth, usual_read_depth, wishes.read_depth, "read_depth", port);
    port.service_level = static_cast<std::uint8_t>(wishes.service_level.value_or(0));
    port.traffic_class = static_cast<std::uint8_t>(wishes.traffic_class.value_or(0));
  } else if (!obstacles.empty()) {
    survey.obstacle = fmt::format("no RDMA port is usable ({})", fmt::join(obstacles, "; "));
  } else if (ports.empty()) {
    survey.obstacle = "libibverbs finds no RDMA device";
  } else {
    throw make_error(Errc::invalid_argument, "unknown RDMA device '{}'; the known ones are {}",
                     printable(wishes.device), fmt::join(names, ", "));
  }
  survey.ports = std::move(ports);
  return survey;
}

std::string describe(const Port& port) {
  const std::string link =
      port.gid.kind == Gid::Kind::infiniband
          ? fmt::format("InfiniBand, LID {}", port.lid)
          : fmt::format("RoCE v{} on {}", port.gid.kind == Gid::Kind::roce_v2 ? 2 : 1,
                        port.gid.interface);
  return fmt::format("{}, GID {} ({}), MTU {}", link, port.gid.index, gid_text(port.gid.value),
                     port.mtu);
}

}  // namespace verbline::detail::verbs
