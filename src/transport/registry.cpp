#include "transport/registry.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "descriptor/transport_bits.hpp"
#include "transport/shm/provider.hpp"
#include "transport/tcp/provider.hpp"
#include "transport/verbs/provider.hpp"
#include "util/errors.hpp"
#include "util/text.hpp"

// The one file outside a transport's folder that names the transport.

namespace verbline {
namespace detail {
namespace {

// It is initialised at compile time, so static constructors may register transports.
constinit std::array<TransportEntry, transport_bit_count> entries{{
    {Transport::shm, "shm", 30, shm::make_provider},
    {Transport::tcp, "tcp", 10, tcp::make_provider},
    {Transport::verbs, "verbs", 20, verbs::make_provider},
}};

/// As in "shm, tcp and verbs".
std::string known_names() {
  std::string names;
  const std::span<const TransportEntry> known = registered_transports();
  for (const TransportEntry& entry : known) {
    if (!names.empty()) {
      names += &entry == &known.back() ? " and " : ", ";
    }
    names += entry.name;
  }
  return names;
}

}  // namespace

std::span<const TransportEntry> registered_transports() {
  return {entries.begin(), std::ranges::find(entries, nullptr, &TransportEntry::make_provider)};
}

void register_transport(const TransportEntry& entry) {
  if (static_cast<unsigned>(entry.id) >= transport_bit_count || to_string(entry.id) != "unknown") {
    throw make_error(Errc::invalid_argument,
                     "the transport '{}' has an id that is taken, or above {}", entry.name,
                     transport_bit_count - 1);
  }
  if (entry.make_provider == nullptr ||
      std::ranges::count(registered_transports(), entry.name, &TransportEntry::name) != 0) {
    throw make_error(Errc::invalid_argument,
                     "the transport '{}' has no provider, or a name that is taken", entry.name);
  }
  std::size_t index = registered_transports().size();
  for (; index > 0 && entries.at(index - 1).id > entry.id; --index) {
    entries.at(index) = entries.at(index - 1);
  }
  entries.at(index) = entry;
}

}  // namespace detail

std::string_view to_string(Transport transport) noexcept {
  const std::span<const detail::TransportEntry> known = detail::registered_transports();
  const auto entry = std::ranges::find(known, transport, &detail::TransportEntry::id);
  if (entry != known.end()) {
    return entry->name;
  }
  return transport == Transport::ucx ? "ucx" : "unknown";
}

Transports Transports::parse(std::string_view list) {
  const std::span<const detail::TransportEntry> known = detail::registered_transports();
  Transports transports;
  for (const std::string& name : detail::split_list(list)) {
    const auto entry = std::ranges::find(known, name, &detail::TransportEntry::name);
    if (entry == known.end()) {
      throw detail::make_error(Errc::invalid_argument,
                               "unknown transport '{}'; the known ones are {}",
                               detail::printable(name), detail::known_names());
    }
    transports.insert(entry->id);
  }
  return transports;
}

std::string to_string(Transports transports) {
  std::string list;
  for (const detail::TransportEntry& entry : detail::registered_transports()) {
    if (transports.contains(entry.id)) {
      list += list.empty() ? "" : ",";
      list += entry.name;
    }
  }
  return list;
}

}  // namespace verbline
