#include "connect/port_share.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <mutex>

namespace verbline::detail {
namespace {

/// Guards the list of ports, each `Port`, and the waiting clients of each share.
constinit std::mutex ports_mutex;

class PortsGuard : NonMovable {
  NoFork no_fork_{NoFork::During::resource_change};
  std::lock_guard<std::mutex> lock_{ports_mutex};
};

}  // namespace

struct PortShare::Socket : NonMovable {
  Socket(const IpAddress& at, ListenFlags flags) : address(at), fd(listen_tcp(at, flags)) {}
  ~Socket() { stop_listening(fd); }

  IpAddress address;
  Fd fd;
};

struct PortShare::Port {
  std::uint64_t network_id = 0;
  std::uint16_t number = 0;
  /// A forked child has none of its parent's sockets.
  ForkGeneration generation{};
  std::vector<PortShare*> shares{};
  std::vector<std::weak_ptr<Socket>> sockets{};
  /// Where the next search among the shares begins, so that listeners get clients in turn.
  std::size_t next_share = 0;
};

std::shared_ptr<PortShare::Port> PortShare::find_port(std::uint64_t network_id,
                                                      std::uint16_t number) {
  // It is never destroyed, since a static object of the application may own a worker.
  static auto& ports = *new std::vector<std::weak_ptr<Port>>;
  std::erase_if(ports, [](const std::weak_ptr<Port>& each) { return each.expired(); });
  for (const std::weak_ptr<Port>& each : ports) {
    if (std::shared_ptr<Port> port = each.lock();
        port->network_id == network_id && port->number == number && !port->generation.forked()) {
      return port;
    }
  }
  auto port = std::make_shared<Port>(Port{.network_id = network_id, .number = number});
  ports.push_back(port);
  return port;
}

PortShare::PortShare(const LocalInfo& local, std::uint16_t port, Kind kind, Claims claims)
    : kind_(kind), claims_(std::move(claims)), ready_(open_eventfd(EFD_NONBLOCK)) {
  const PortsGuard locked;
  std::shared_ptr<Port> joined = find_port(local.namespaces.network_id, port);
  for (const PortShare* other : joined->shares) {
    if (kind != Kind::worker && other->kind_ != Kind::worker &&
        (kind == Kind::listener || other->kind_ == Kind::listener)) {
      throw system_error(fmt::format("listen on the port {}", port), EADDRINUSE);
    }
  }
  joined->shares.push_back(this);
  port_ = std::move(joined);
}

PortShare::~PortShare() {
  const PortsGuard locked;
  std::erase(port_->shares, this);
  sockets_.clear();
  port_.reset();
}

Fd PortShare::listen(const IpAddress& address, ListenFlags flags) {
  const PortsGuard locked;
  std::erase_if(port_->sockets, [](const std::weak_ptr<Socket>& each) { return each.expired(); });
  const auto found = std::ranges::find(port_->sockets, address,
                                       [](const auto& each) { return each.lock()->address; });
  if (found != port_->sockets.end()) {
    sockets_.push_back(found->lock());
  } else {
    // A share then accepts a client and passes it on in one step, and cannot get busy in between.
    flags.defer_accept = true;
    port_->sockets.push_back(sockets_.emplace_back(std::make_shared<Socket>(address, flags)));
  }
  // A worker and its listener share an epoll set, which takes each file descriptor only once.
  Fd copy = Fd::open([&] { return ::fcntl(sockets_.back()->fd.get(), F_DUPFD_CLOEXEC, 0); });
  if (!copy) {
    throw system_error("listen on " + to_string(address));
  }
  return copy;
}

bool PortShare::try_pass_on(std::unique_ptr<ServerHandshake>& client,
                            std::size_t max_waiting) const {
  const PortsGuard locked;
  const std::vector<PortShare*>& shares = port_->shares;
  bool is_claimed = false;
  for (std::size_t step = 0; step < shares.size(); ++step) {
    const std::size_t index = (port_->next_share + step) % shares.size();
    PortShare& share = *shares[index];
    if (!share.claims_(*client)) {
      continue;
    }
    is_claimed = true;
    if (&share != this) {
      while (!share.waiting_.empty() && share.waiting_.front()->socket().has_hung_up()) {
        share.waiting_.pop_front();
      }
      if (share.waiting_.size() >= max_waiting) {
        continue;
      }
      share.waiting_.push_back(std::move(client));
      ::eventfd_write(share.ready_.get(), 1);
    }
    if (share.kind_ != Kind::worker) {
      port_->next_share = index + 1;
    }
    return true;
  }
  return !is_claimed;
}

std::unique_ptr<ServerHandshake> PortShare::take() {
  const PortsGuard locked;
  if (waiting_.empty()) {
    eventfd_t unused = 0;
    ::eventfd_read(ready_.get(), &unused);
    return nullptr;
  }
  std::unique_ptr<ServerHandshake> oldest = std::move(waiting_.front());
  waiting_.pop_front();
  return oldest;
}

}  // namespace verbline::detail
