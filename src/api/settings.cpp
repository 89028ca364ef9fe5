#include "api/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/errors.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"
#include "transport/transport_bits.hpp"

namespace verbline::detail {
namespace {

/// Gives `parse` of an environment variable, or `otherwise` if that is unset or empty.
template <class T, class Parse>
T from_environment(const char* name, T otherwise, const Parse& parse) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any.
  if (text == nullptr || *text == '\0') {
    return otherwise;
  }
  try {
    return parse(text);
  } catch (const Error& error) {
    throw in_context(name, error);
  }
}

LogLevel parse_log_level(std::string_view text) {
  using enum LogLevel;
  for (const LogLevel level : {off, error, warning, info, debug}) {
    if (text == to_string(level)) {
      return level;
    }
  }
  throw make_error(Errc::invalid_argument,
                   "unknown level '{}'; the known ones are off, error, warning, info and debug",
                   printable(text));
}

bool parse_switch(std::string_view text) {
  if (text != "on" && text != "off") {
    throw make_error(Errc::invalid_argument, "unknown value '{}'; the known ones are on and off",
                     printable(text));
  }
  return text == "on";
}

std::vector<std::string> parse_interfaces(std::string_view list) {
  std::vector<std::string> names = split_list(list);
  std::vector<std::string> known;
  for (Interface& interface : list_interfaces()) {
    known.push_back(std::move(interface.name));
  }
  for (const std::string& name : names) {
    if (std::ranges::find(known, name) == known.end()) {
      throw make_error(Errc::invalid_argument, "unknown interface '{}'; the known ones are {}",
                       printable(name), fmt::join(known, ", "));
    }
  }
  if (names.empty()) {
    throw make_error(Errc::invalid_argument, "'{}' names no interface; the known ones are {}",
                     printable(list), fmt::join(known, ", "));
  }
  return names;
}

std::string probe_shm() {
  try {
    create_sealed_memfd("verbline-probe", 0);
    return {};
  } catch (const Error& error) {
    // A shortage may be over by the time that a connection is made.
    const bool passing = error.code() == std::errc::too_many_files_open ||
                         error.code() == std::errc::too_many_files_open_in_system ||
                         error.code() == std::errc::not_enough_memory;
    return passing ? "" : error.what();
  }
}

}  // namespace

Settings::Settings(const ContextOptions& options)
    : interfaces(options.interfaces.empty()
                     ? from_environment("VERBLINE_INTERFACES", std::vector<std::string>(),
                                        parse_interfaces)
                     : parse_interfaces(options.interfaces)),
      logger(options.log_level
                 ? *options.log_level
                 : from_environment("VERBLINE_LOG", LogLevel::warning, parse_log_level)),
      direct(options.direct_access ? *options.direct_access
                                   : from_environment("VERBLINE_DIRECT", true, parse_switch)),
      shm_obstacle(probe_shm()) {
  const Transports asked =
      options.transports.empty()
          ? from_environment("VERBLINE_TRANSPORTS", Transports(), Transports::parse)
          : options.transports;
  std::vector<std::string> obstacles;
  for (const Transport transport : all_transports) {
    if (!asked.empty() && !asked.contains(transport)) {
      continue;
    }
    if (transport == Transport::tcp || (transport == Transport::shm && shm_obstacle.empty())) {
      transports.insert(transport);
    } else {
      obstacles.push_back(fmt::format("{}: {}", to_string(transport), why_not(transport)));
    }
  }
  if (transports.empty()) {
    throw make_error(Errc::unsupported, "no transport that was asked for can work ({})",
                     fmt::join(obstacles, "; "));
  }
}

std::string Settings::why_not(Transport transport) const {
  if (transport == Transport::verbs) {
    return "this build has no verbs back end";
  }
  return transport == Transport::shm && !shm_obstacle.empty() ? shm_obstacle
                                                              : "the settings leave it out";
}

std::vector<Interface> Settings::usable_interfaces() const {
  std::vector<Interface> usable = list_interfaces();
  std::erase_if(usable, [&](const Interface& each) {
    return !each.up ||
           (!interfaces.empty() && std::ranges::find(interfaces, each.name) == interfaces.end());
  });
  return usable;
}

bool Settings::allows_local(const IpAddress& address) const {
  return interfaces.empty() || address.is_loopback() || has_address(usable_interfaces(), address);
}

bool Settings::is_confined() const noexcept {
  return !interfaces.empty() &&
         std::ranges::all_of(interfaces, [](const std::string& name) { return name == "lo"; });
}

}  // namespace verbline::detail
