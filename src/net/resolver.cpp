#include "net/resolver.hpp"

#include <netdb.h>

#include <algorithm>
#include <memory>
#include <string>

#include "runtime/blocking_call.hpp"
#include "util/errors.hpp"
#include "util/os/stdio_guard.hpp"

namespace verbline::detail {
namespace {

/// Appends the host's addresses to `found`, and returns the status of `getaddrinfo`.
int look_up(const SocketAddress& address, int flags, std::vector<IpAddress>& found) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const StdioGuard guard;
  const int status = ::getaddrinfo(address.host().c_str(), nullptr, &hints, &first);
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    IpAddress each = IpAddress::from(*entry->ai_addr);
    each.port = address.port();
    if (std::ranges::find(found, each) == found.end()) {
      found.push_back(each);
    }
  }
  return status;
}

}  // namespace

std::vector<IpAddress> resolve_now(const SocketAddress& address) {
  std::vector<IpAddress> found;
  if (const int status = look_up(address, 0, found); status != 0 || found.empty()) {
    const std::string cause = status == EAI_SYSTEM ? errno_text() : ::gai_strerror(status);
    throw make_error(Errc::unreachable, "the host '{}' cannot be resolved: {}",
                     printable(address.host()), cause);
  }
  return found;
}

Task<std::vector<IpAddress>> resolve(SocketAddress address) {
  const auto found = std::make_shared<std::vector<IpAddress>>();
  if (look_up(address, AI_NUMERICHOST, *found) != 0) {
    Task<> query =
        run_blocking("verbline-names", [address, found] { *found = resolve_now(address); });
    co_await std::move(query);
  }
  co_return std::move(*found);
}

}  // namespace verbline::detail
