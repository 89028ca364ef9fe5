#include "net/resolver.hpp"

#include <netdb.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <string>

#include "runtime/fd_wait.hpp"
#include "util/errors.hpp"
#include "util/os/stdio_guard.hpp"
#include "util/os/thread.hpp"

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

/// Resolves a name on another thread. `getaddrinfo` cannot be interrupted, so if the query is
/// destroyed early, the thread is detached and runs to its end.
class Query : NonMovable {
 public:
  explicit Query(const SocketAddress& address) {
    if (!outcome_->ready) {
      throw system_error("eventfd");
    }
    thread_ = Thread("verbline-names", [address, outcome = outcome_] {
      try {
        outcome->addresses = resolve_now(address);
      } catch (...) {
        outcome->failure = std::current_exception();
      }
      ::eventfd_write(outcome->ready.get(), 1);
    });
  }
  [[nodiscard]] int ready_fd() const noexcept { return outcome_->ready.get(); }

  std::vector<IpAddress> take() {
    thread_.join();
    if (outcome_->failure) {
      std::rethrow_exception(outcome_->failure);
    }
    return std::move(outcome_->addresses);
  }

 private:
  struct Outcome {
    Fd ready = Fd::open([] { return ::eventfd(0, EFD_CLOEXEC); });
    std::vector<IpAddress> addresses;
    std::exception_ptr failure;
  };

  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
  Thread thread_;
};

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

Task<std::vector<IpAddress>> resolve(Loop& loop, SocketAddress address) {
  std::vector<IpAddress> found;
  if (look_up(address, AI_NUMERICHOST, found) == 0) {
    co_return found;
  }
  Query query(address);
  co_await until_readable(loop, query.ready_fd());
  co_return query.take();
}

}  // namespace verbline::detail
