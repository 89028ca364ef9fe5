#include <algorithm>
#include <verbline/transport.hpp>

#include "descriptor/transport_bits.hpp"
#include "util/errors.hpp"
#include "util/text.hpp"

namespace verbline {

std::string_view to_string(Transport transport) noexcept {
  switch (transport) {
    case Transport::shm:
      return "shm";
    case Transport::tcp:
      return "tcp";
    case Transport::verbs:
      return "verbs";
    case Transport::ucx:
      return "ucx";
  }
  return "unknown";
}

Transports Transports::parse(std::string_view list) {
  Transports transports;
  for (const std::string& name : detail::split_list(list)) {
    const auto* known = std::ranges::find(detail::all_transports, name,
                                          [](Transport each) { return to_string(each); });
    if (known == detail::all_transports.end()) {
      throw detail::make_error(Errc::invalid_argument,
                               "unknown transport '{}'; the known ones are shm, tcp and verbs",
                               detail::printable(name));
    }
    transports.insert(*known);
  }
  return transports;
}

std::string to_string(Transports transports) {
  std::string list;
  for (const Transport transport : detail::all_transports) {
    if (transports.contains(transport)) {
      list += list.empty() ? "" : ",";
      list += to_string(transport);
    }
  }
  return list;
}

}  // namespace verbline
