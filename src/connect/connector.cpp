#include "connect/connector.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <optional>
#include <utility>
#include <verbline/combinators.hpp>

#include "connect/transport_selection.hpp"
#include "descriptor/transport_bits.hpp"
#include "net/resolver.hpp"
#include "net/route_race.hpp"
#include "net/routes.hpp"
#include "net/unix_socket.hpp"
#include "runtime/fd_wait.hpp"

namespace verbline::detail {
namespace {

/// How often a client connects if the server keeps dropping it.
constexpr int max_tries = 16;

/// A client for which a shared port has no room waits as it would in a backlog. It calls again
/// after a pause, which grows between these two lengths.
constexpr std::chrono::milliseconds min_pause(5);
constexpr std::chrono::milliseconds max_pause(500);

/// How long a server that has hung up without a word gets to tell its wire version.
constexpr std::chrono::seconds version_timeout(1);

/// Whether a failure concerns only one socket, so that another socket to the peer may still work.
bool is_retryable(const Error& error) noexcept {
  const std::error_code code = error.code();
  return code == Errc::unreachable || code == Errc::protocol_error || code == Errc::peer_lost ||
         (code.category() != error_category() && !is_try_again(error));
}

/// Opens a connected socket to the peer.
using Dial = std::function<Task<Fd>()>;

Task<Fd> dial_unix(std::uint64_t name) {
  Fd socket = connect_unix(name);
  while (!socket && errno == EAGAIN) {
    // The kernel gives no event when a full backlog has room again.
    co_await sleep_for(std::chrono::milliseconds(5));
    socket = connect_unix(name);
  }
  if (!socket) {
    throw errno == ECONNREFUSED
        ? make_error(Errc::unreachable, "nobody is listening: the worker is gone")
        : system_error("connecting a Unix socket");
  }
  co_return socket;
}

Task<Fd> dial_tcp(Route route, std::chrono::milliseconds keep_alive) {
  Task<Fd> attempt = connect_tcp(std::move(route), keep_alive);
  Fd socket = co_await std::move(attempt);
  tune_socket(socket, keep_alive);
  co_return socket;
}

Task<> check_version(const Dial& dial, SocketKind kind) {
  Fd connected = co_await dial();
  HandshakeSocket socket(std::move(connected), kind, LinkParams::Role::client);
  co_await socket.check_version();
}

/// Makes one connection.
class Connector : NonMovable {
 public:
  Connector(const LocalInfo& local, ClientParams params)
      : local_(&local), params_(std::move(params)) {
    const Transports own = local.settings->transports;
    const Transports wanted = params_.transports;
    params_.transports = wanted.empty() ? own : intersection(own, wanted);
    if (params_.transports.empty()) {
      throw make_error(Errc::unsupported,
                       "the transports asked for ({}) are not the context's ({})",
                       to_string(wanted), to_string(own));
    }
  }

  Task<HandshakeResult> to(const WorkerAddress& worker);
  Task<HandshakeResult> to(const SocketAddress& address);

 private:
  Task<HandshakeResult> over_local_socket(std::uint64_t name);
  Task<HandshakeResult> over_network(std::vector<Route> routes, std::vector<SocketAddress> names);

  [[nodiscard]] std::vector<IpAddress> addresses_of(const WorkerAddress& worker) const;
  [[nodiscard]] std::vector<Route> routes_for(std::vector<IpAddress> addresses) const;
  Task<std::vector<Route>> look_up(SocketAddress name) const;

  /// Sets `winner_`, unless another socket has won, once the server has proved that it has the key.
  /// A proxy may accept a connection that leads nowhere, so connecting alone proves nothing.
  Task<> secure(Dial dial, SocketKind kind);
  Task<HandshakeResult> handshake_on_winner();

  const LocalInfo* local_;
  ClientParams params_;
  std::optional<HandshakeSocket> winner_;
  /// Why no transport over a local socket works, once that is known.
  std::string local_failure_;
};

Task<HandshakeResult> Connector::to(const WorkerAddress& worker) {
  const TransportSelection selection(*local_, params_.transports, worker.transports,
                                     worker.network_id);
  const bool has_network = selection.best(SocketKind::network).has_value();
  if (selection.best(SocketKind::local)) {
    auto result = co_await as_result(over_local_socket(worker.worker_id));
    if (result || !has_network || !is_retryable(result.error())) {
      co_return std::move(result).value();
    }
    local_failure_ = result.error().what();
  } else if (has_network) {
    local_failure_ = selection.local_reason();
  } else {
    throw selection.no_common_transport();
  }
  params_.transports =
      intersection(params_.transports, local_->settings->transports_over(SocketKind::network));
  std::vector<Route> routes;
  if (std::vector<IpAddress> addresses = addresses_of(worker); !addresses.empty()) {
    routes = routes_for(std::move(addresses));
  } else if (worker.advertised.empty()) {
    throw make_error(Errc::unreachable,
                     "it is on another host or in another network namespace, and has no address "
                     "that leads there; see its VERBLINE_INTERFACES and VERBLINE_ADVERTISE");
  }
  Task<HandshakeResult> attempt = over_network(std::move(routes), worker.advertised);
  co_return co_await std::move(attempt);
}

Task<HandshakeResult> Connector::to(const SocketAddress& address) {
  std::vector<SocketAddress> names(1, address);
  return over_network({}, std::move(names));
}

std::vector<IpAddress> Connector::addresses_of(const WorkerAddress& worker) const {
  std::vector<IpAddress> addresses = worker.addresses;
  const bool has_external = !std::ranges::all_of(addresses, &IpAddress::is_loopback);
  const std::vector<Interface> own = has_external ? list_interfaces() : std::vector<Interface>();
  // Equal ids do not rule the other addresses out, since machines that were resumed from one
  // snapshot have equal ids. An address that this host has too, such as a container bridge's, leads
  // back to this host.
  std::erase_if(addresses, [&](const IpAddress& address) {
    return address.is_loopback()
               ? !may_share_network(local_->namespaces.network_id, worker.network_id)
               : has_address(own, address);
  });
  for (IpAddress& address : addresses) {
    address.scope = 0;
  }
  return addresses;
}

std::vector<Route> Connector::routes_for(std::vector<IpAddress> addresses) const {
  const Settings& settings = *local_->settings;
  if (settings.is_confined()) {
    std::erase_if(addresses, std::not_fn(&IpAddress::is_loopback));
    if (addresses.empty()) {
      throw make_error(Errc::unreachable,
                       "it is not on loopback, and the settings allow the interface lo alone");
    }
  }
  const bool is_loopback = std::ranges::all_of(addresses, &IpAddress::is_loopback);
  std::vector<Route> routes =
      routes_to(addresses, is_loopback ? std::vector<Interface>() : settings.usable_interfaces(),
                !settings.interfaces.empty());
  if (routes.empty()) {
    throw make_error(Errc::unreachable, "no interface that the settings allow leads to {}",
                     to_string(addresses.front()));
  }
  return routes;
}

Task<std::vector<Route>> Connector::look_up(SocketAddress name) const {
  std::vector<IpAddress> addresses = co_await resolve(std::move(name));
  for (IpAddress& each : addresses) {
    if (each.is_wildcard()) {
      each.bytes = IpAddress::loopback(each.family).bytes;
    }
  }
  co_return routes_for(std::move(addresses));
}

Task<HandshakeResult> Connector::over_local_socket(std::uint64_t name) {
  Task<> attempt = secure([name] { return dial_unix(name); }, SocketKind::local);
  co_await std::move(attempt);
  co_return co_await handshake_on_winner();
}

Task<HandshakeResult> Connector::over_network(std::vector<Route> routes,
                                              std::vector<SocketAddress> names) {
  Loop* loop = co_await own_loop();
  const auto attempt = [this](const Route& route) {
    return secure([route, keep_alive = local_->keep_alive] { return dial_tcp(route, keep_alive); },
                  SocketKind::network);
  };
  {
    RouteRace race(*loop, attempt, is_retryable);
    race.add(routes);
    for (const SocketAddress& name : names) {
      race.add_later(look_up(name));
    }
    co_await race.run();
  }
  co_return co_await handshake_on_winner();
}

Task<> Connector::secure(Dial dial, SocketKind kind) {
  make_room_for_fds(fds_per_handshake);
  Fd connected = co_await dial();
  if (params_.needs_same_user && kind == SocketKind::local) {
    check_same_user(connected);
  }
  HandshakeSocket socket(std::move(connected), kind, LinkParams::Role::client);
  const Result<void> secured = co_await as_result(socket.connect(params_.identity, params_.key));
  if (!secured && secured.error().code() == Errc::peer_lost && !socket.has_received()) {
    // A release that knows no TLS does this. So does the kernel, when one of several listeners on a
    // port closes with this client in its backlog.
    const auto answer =
        co_await as_result(when_any(check_version(dial, kind), sleep_for(version_timeout)));
    if (answer && std::get<0>(answer.value().values)) {
      throw try_again(secured.error().what());
    }
    if (!answer && answer.error().code() == Errc::version_mismatch) {
      throw Error(answer.error());
    }
  }
  secured.value();
  if (!winner_) {
    winner_.emplace(std::move(socket));
  }
}

Task<HandshakeResult> Connector::handshake_on_winner() {
  return run_client_handshake(*local_, params_, *std::exchange(winner_, std::nullopt),
                              local_failure_);
}

/// A client may be slow because its thread makes many connections at once. If they all called again
/// together, they would all be slow again.
Clock::duration random_backoff(Clock::duration last_try, int tries) {
  const Clock::duration longest =
      std::min<Clock::duration>(last_try * tries, std::chrono::seconds(4));
  return longest * random_value<std::uint8_t>() / UINT8_MAX;
}

template <class Address>
Task<HandshakeResult> connect_with_retries(LocalInfo local, Address address, ClientParams params) {
  std::chrono::milliseconds pause = min_pause;
  for (int tries = 1;;) {
    const Clock::time_point began = Clock::now();
    Connector connector(local, params);
    Result<HandshakeResult> result = co_await as_result(connector.to(address));
    if (!result && result.error().code() == Errc::queue_full) {
      co_await sleep_for(std::exchange(pause, std::min(2 * pause, max_pause)));
      continue;
    }
    if (result || !is_try_again(result.error())) {
      co_return std::move(result).value();
    }
    if (tries++ == max_tries) {
      throw make_error(Errc::peer_lost, "{}, in each of {} tries", result.error().what(),
                       max_tries);
    }
    co_await sleep_for(random_backoff(Clock::now() - began, tries));
  }
}

}  // namespace

Task<HandshakeResult> connect_to(LocalInfo local, WorkerAddress worker, ClientParams params) {
  return connect_with_retries(std::move(local), std::move(worker), std::move(params));
}

Task<HandshakeResult> connect_to(LocalInfo local, SocketAddress address, ClientParams params) {
  return connect_with_retries(std::move(local), std::move(address), std::move(params));
}

Task<HandshakeResult> connect_to(const LocalInfo& local, const Descriptor& descriptor,
                                 ClientParams params) {
  const DescriptorData& data = data_of(descriptor);
  params.identity = {.credential = Credential::worker, .worker_id = data.worker.worker_id};
  if (data.kind == Descriptor::Kind::grant) {
    params.identity.credential = Credential::grant;
    params.identity.object_id = data.grant_id;
  } else if (data.has_queue()) {
    params.identity.credential = Credential::queue_pair;
    params.identity.object_id = data.queue_pair;
  }
  params.key = psk_of(data.secret);
  return connect_to(local, data.worker, std::move(params));
}

Task<HandshakeResult> connect_to_listener(LocalInfo local, SocketAddress address, std::string key,
                                          ClientParams params) {
  Task<Digest> stretching = listener_psk(std::move(key));
  const Digest psk = co_await std::move(stretching);
  params.key = psk;
  Task<HandshakeResult> attempt =
      connect_to(std::move(local), std::move(address), std::move(params));
  co_return co_await std::move(attempt);
}

}  // namespace verbline::detail
