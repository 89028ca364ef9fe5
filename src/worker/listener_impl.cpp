#include "worker/listener_impl.hpp"

#include <utility>

#include "net/resolver.hpp"

namespace verbline::detail {

ListenerImpl::ListenerImpl(WorkerCore& worker) noexcept : worker_(worker) {
  worker.listeners().push_back(*this);
}

Task<ConnectionRequest> ListenerImpl::next_request() {
  while (true) {
    check_open("next_request");
    if (std::unique_ptr<ConnRequestImpl> request = take_request()) {
      co_return Internals::make<ConnectionRequest>(std::move(request));
    }
    co_await changed_.wait("next_request");
  }
}

void ListenerImpl::check_open(const char* operation) const {
  if (closed_because_ != nullptr) {
    throw make_error(Errc::closed, "{}: {}", operation, closed_because_);
  }
}

void ListenerImpl::close(const char* why) noexcept {
  if (closed_because_ == nullptr) {
    closed_because_ = why;
    unlink();
    on_closed();
    changed_.notify_all();
  }
}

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
