#include "dropin/device/fabric.hpp"

#include <utility>
#include <verbline/combinators.hpp>

#include "connect/connector.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail::dropin {
namespace {

/// There are more rdma_cm ports than TCP ports for them, so a listener takes the first free port
/// among this many.
constexpr std::uint32_t ports_per_listener = 8;

std::uint64_t socket_name_of(Service service) noexcept {
  constexpr std::uint64_t prefix = 0xde;
  return (prefix << 56U) | (std::uint64_t{::geteuid()} << 24U) | service.number;
}

/// On a Unix socket the kernel names the peer's user, so the key of TLS need not be secret.
Digest local_key() { return sha256({}); }

LocalInfo local_info_for(const Adapter& adapter) {
  const WorkerOptions defaults;
  return {.settings = adapter.settings,
          .worker_id = random_value<std::uint64_t>() | 1U,
          .namespaces = NamespaceIds::here(),
          .keep_alive = defaults.keep_alive,
          .handshake_timeout = defaults.handshake_timeout};
}

}  // namespace

bool Fabric::Claim::listen(Handlers handlers) {
  for (const std::uint16_t port : fabric_->tcp_ports_of(service_)) {
    try {
      tcp_port_.emplace(fabric_->local_.settings, port, nullptr);
      break;
    } catch (const Error& error) {
      if (error.code() != std::errc::address_in_use) {
        throw;
      }
    }
  }
  if (fabric_->key_ && !tcp_port_) {
    return false;
  }
  start_listening(socket_);
  handlers_ = std::move(handlers);
  acceptor_.emplace(
      *fabric_->loop_, fabric_->local_,
      Acceptor::Handlers{
          .policy_for = [this](const ServerHandshake& client) { return policy_for(client); },
          .on_authenticated =
              [this](std::unique_ptr<ServerHandshake> client) {
                return accept(std::move(client));
              }});
  acceptor_->serve(socket_, SocketKind::local);
  if (tcp_port_) {
    for (const Fd& socket : tcp_port_->sockets()) {
      acceptor_->serve(socket, SocketKind::network);
    }
  }
  return true;
}

AuthPolicy Fabric::Claim::policy_for(const ServerHandshake& client) const {
  const bool is_local = client.socket().kind() == SocketKind::local;
  if (is_local) {
    check_same_user(client.socket().fd());
  }
  const Identity& identity = client.identity();
  if (identity.credential != Credential::device || identity.worker_id != service_.number) {
    throw Error(Errc::unreachable, "nobody is listening: that port serves something else");
  }
  return {.key = is_local ? local_key() : *fabric_->key_};
}

Task<> Fabric::Claim::accept(std::unique_ptr<ServerHandshake> handshake) {
  const auto object = static_cast<std::uint32_t>(handshake->identity().object_id);
  if (!handlers_.has(object)) {
    handshake->refuse(Errc::rejected, fmt::format("there is no queue pair {:#x}", object));
    co_return;
  }
  HandshakeResult result = co_await handshake->accept(fabric_->local_);
  fabric_->faults_.inject(result.link);
  handlers_.on_link(object, std::move(result.link));
}

Fabric::Fabric(Loop& loop, const Adapter& adapter)
    : loop_(&loop),
      adapter_(&adapter),
      local_(local_info_for(adapter)),
      faults_(adapter.run.faults),
      connects_(loop) {
  if (!adapter.run.key.empty()) {
    key_ = listener_psk_now(adapter.run.key);
  }
}

std::unique_ptr<Fabric::Claim> Fabric::claim(Service service) {
  make_room_for_fds(1);
  Fd socket = bind_unix(socket_name_of(service), Files::refused);
  return socket ? std::make_unique<Claim>(*this, service, std::move(socket)) : nullptr;
}

std::vector<std::uint16_t> Fabric::tcp_ports_of(Service service) const {
  std::vector<std::uint16_t> ports;
  const auto add = [&](std::uint32_t offset) {
    ports.push_back(static_cast<std::uint16_t>(adapter_->run.first_port + offset));
  };
  if (key_ && service.number < slot_count) {
    add(service.number);
  } else if (key_) {
    // The step is odd, and long enough for consecutive rdma_cm ports not to share TCP ports.
    constexpr std::uint32_t step = 127;
    for (std::uint32_t index = 0; index < ports_per_listener; ++index) {
      add(slot_count + ((service.number + (index * step)) % (tcp_port_count - slot_count)));
    }
  }
  return ports;
}

void Fabric::connect(const Gid& host, Service service, std::uint32_t object, std::stop_token stop,
                     OnLink on_link) {
  connects_.spawn(run_connect(dial(host, service, object), std::move(stop), std::move(on_link)));
}

Task<HandshakeResult> Fabric::dial(Gid host, Service service, std::uint32_t object) {
  const bool is_local = host == Gid{};
  if (!is_local && !key_) {
    throw make_error(Errc::access_denied, "{} is another host, which needs VERBLINE_RUN_KEY",
                     gid_text(host));
  }
  const ClientParams params{.identity = {.credential = Credential::device,
                                         .worker_id = service.number,
                                         .object_id = object},
                            .key = is_local ? local_key() : *key_,
                            .transports = local_.settings->transports_over(
                                is_local ? SocketKind::local : SocketKind::network),
                            .needs_same_user = true};
  if (is_local) {
    WorkerAddress address;
    address.worker_id = socket_name_of(service);
    address.transports = params.transports;
    Task<HandshakeResult> attempt = connect_to(local_, std::move(address), params);
    co_return co_await std::move(attempt);
  }
  const std::vector<std::uint16_t> ports = tcp_ports_of(service);
  const Clock::time_point deadline = Clock::now() + local_.keep_alive;
  std::optional<Error> failure;
  for (const std::uint16_t port : ports) {
    Task<HandshakeResult> attempt =
        connect_to(local_, from_gid(host, port).socket_address(), params);
    Result<HandshakeResult> result = co_await as_result(std::move(attempt));
    if (result || result.code() == Errc::cancelled || Clock::now() >= deadline) {
      co_return std::move(result).value();
    }
    if (!failure || failure->code() == Errc::unreachable) {
      failure = result.error();
    }
  }
  throw Error(*failure);
}

Task<> Fabric::run_connect(Task<HandshakeResult> attempt, std::stop_token stop, OnLink on_link) {
  Result<HandshakeResult> outcome = co_await as_result(until_stopped(stop, std::move(attempt)));
  const auto result = std::make_shared<Result<HandshakeResult>>(std::move(outcome));
  loop_->post_locked([this, stop, result, on_link = std::move(on_link)] {
    if (stop.stop_requested()) {
      return;
    }
    if (*result) {
      faults_.inject(result->value().link);
      on_link(std::move(result->value().link));
    } else {
      on_link(result->error());
    }
  });
}

}  // namespace verbline::detail::dropin
