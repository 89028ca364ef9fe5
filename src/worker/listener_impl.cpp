#include "worker/listener_impl.hpp"

#include <utility>

#include "net/resolver.hpp"

namespace verbline::detail {

std::vector<IpAddress> addresses_to_listen_on(const Settings& settings,
                                              const SocketAddress& address) {
  std::vector<IpAddress> candidates = resolve_now(address);
  const IpAddress last = candidates.back();
  std::erase_if(candidates, [&](const IpAddress& each) {
    return !each.is_wildcard() && !settings.allows_local(each);
  });
  if (candidates.empty()) {
    throw make_error(Errc::invalid_argument,
                     "listen on {}: that is on none of the interfaces that the settings allow",
                     to_string(last));
  }
  return candidates;
}

}  // namespace verbline::detail
