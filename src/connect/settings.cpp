#include "connect/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "descriptor/transport_bits.hpp"
#include "transport/verbs/back_end.hpp"
#include "util/errors.hpp"
#include "util/os/mapping.hpp"
#include "util/text.hpp"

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

std::optional<std::uint32_t> parse_number(std::string_view text) {
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) {
    throw make_error(Errc::invalid_argument, "'{}' is not a whole number", printable(text));
  }
  return value;
}

/// A number from `option`, or else from the environment.
std::optional<std::uint32_t> number_within(std::optional<std::uint32_t> option, const char* name,
                                           const char* variable, std::uint32_t minimum,
                                           std::uint32_t most) {
  const auto value = option ? option : from_environment(variable, option, parse_number);
  if (value && (*value < minimum || *value > most)) {
    throw make_error(Errc::invalid_argument, "{} is {}, and must be from {} to {}",
                     option ? name : variable, *value, minimum, most);
  }
  return value;
}

verbs::PortConfig port_config_of(const VerbsOptions& options, const Settings& settings) {
  const auto as_string = [](std::string_view text) { return std::string(text); };
  verbs::PortConfig config{
      .device = options.device.empty()
                    ? from_environment("VERBLINE_VERBS_DEVICE", std::string(), as_string)
                    : std::string(options.device),
      .gid_index =
          number_within(options.gid_index, "gid_index", "VERBLINE_VERBS_GID_INDEX", 0, 255),
      .mtu = number_within(options.mtu, "mtu", "VERBLINE_VERBS_MTU", 256, 4096),
      .read_depth =
          number_within(options.read_depth, "read_depth", "VERBLINE_VERBS_READ_DEPTH", 1, 255),
      .max_inline =
          number_within(options.max_inline, "max_inline", "VERBLINE_VERBS_MAX_INLINE", 0, 1024),
      .service_level = number_within(options.service_level, "service_level",
                                     "VERBLINE_VERBS_SERVICE_LEVEL", 0, 15),
      .traffic_class = number_within(options.traffic_class, "traffic_class",
                                     "VERBLINE_VERBS_TRAFFIC_CLASS", 0, 255),
      .interfaces = settings.interfaces,
      .confined = settings.is_confined()};
  if (config.mtu && !std::has_single_bit(*config.mtu)) {
    throw make_error(Errc::invalid_argument,
                     "unknown MTU {}; the known ones are 256, 512, 1024, 2048 and 4096",
                     *config.mtu);
  }
  return config;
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

Settings::Settings(const ContextOptions& options, LogHook log)
    : interfaces(options.interfaces.empty()
                     ? from_environment("VERBLINE_INTERFACES", std::vector<std::string>(),
                                        parse_interfaces)
                     : parse_interfaces(options.interfaces)),
      logger(options.log_level
                 ? *options.log_level
                 : from_environment("VERBLINE_LOG", LogLevel::warning, parse_log_level),
             std::move(log)),
      direct(options.direct_access ? *options.direct_access
                                   : from_environment("VERBLINE_DIRECT", true, parse_switch)),
      shm_unavailable_reason(probe_shm()) {
  const Transports asked =
      options.transports.empty()
          ? from_environment("VERBLINE_TRANSPORTS", Transports(), Transports::parse)
          : options.transports;
  const verbs::PortConfig config = port_config_of(options.verbs, *this);
  if (asked.empty() || asked.contains(Transport::verbs)) {
    cards = verbs::query_devices(config);
    regions = cards.chosen ? std::make_shared<RegionIndex>() : nullptr;
  }
  std::vector<std::string> reasons;
  for (const Transport transport : all_transports) {
    if (!asked.empty() && !asked.contains(transport)) {
      continue;
    }
    if (transport == Transport::tcp ||
        (transport == Transport::shm && shm_unavailable_reason.empty()) ||
        (transport == Transport::verbs && cards.chosen)) {
      transports.insert(transport);
    } else {
      reasons.push_back(fmt::format("{}: {}", to_string(transport), why_not(transport)));
    }
  }
  if (transports.empty()) {
    throw make_error(Errc::unsupported, "no transport that was asked for can work ({})",
                     fmt::join(reasons, "; "));
  }
}

std::string Settings::why_not(Transport transport) const {
  if (transport == Transport::verbs && !cards.unavailable_reason.empty()) {
    return cards.unavailable_reason;
  }
  return transport == Transport::shm && !shm_unavailable_reason.empty()
             ? shm_unavailable_reason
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
