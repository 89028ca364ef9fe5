#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>
#include <verbline/result.hpp>

#include "connect/acceptor.hpp"
#include "connect/tcp_port.hpp"
#include "dropin/device/adapter.hpp"
#include "transport/fault/faulty_link.hpp"

namespace verbline::detail::dropin {

/// Something that links can be made to, and that only one process of a user can have in a network
/// namespace: a slot, or an rdma_cm port. Its Unix socket and its TCP port follow from its number.
struct Service {
  static Service slot(std::uint32_t index) noexcept { return {index}; }
  /// `space` is from 0 to 254.
  static Service cm_port(std::uint32_t space, std::uint16_t port) noexcept {
    return {((space + 1) << 16U) | port};
  }

  std::uint32_t number = 0;
};

/// Makes the links between the devices of processes. On one host they go over shm, between
/// processes of one user. Between hosts they go over TLS, and both sides must have the key.
class Fabric : NonMovable {
 public:
  using OnLink = std::function<void(Result<EstablishedLink>)>;

  /// This process's claim on a service.
  class Claim : NonMovable {
   public:
    struct Handlers {
      /// Whether `object` exists, so that a link to it may be made.
      std::function<bool(std::uint32_t object)> has;
      std::function<void(std::uint32_t object, EstablishedLink link)> on_link;
    };

    Claim(Fabric& fabric, Service service, Fd socket) noexcept
        : fabric_(&fabric), service_(service), socket_(std::move(socket)) {}

    [[nodiscard]] Service service() const noexcept { return service_; }
    [[nodiscard]] bool is_listening() const noexcept { return acceptor_.has_value(); }

    /// Starts to accept links. Returns false if another program has the service's TCP ports.
    bool listen(Handlers handlers);

   private:
    [[nodiscard]] AuthPolicy policy_for(const ServerHandshake& client) const;
    Task<> accept(std::unique_ptr<ServerHandshake> handshake);

    Fabric* fabric_;
    Service service_;
    Fd socket_;
    std::optional<TcpPort> tcp_port_;
    Handlers handlers_;
    std::optional<Acceptor> acceptor_;
  };

  Fabric(Loop& loop, const Adapter& adapter);

  /// Null if another process has the service.
  std::unique_ptr<Claim> claim(Service service);

  /// Makes a link to an object of a service. `host` is zero for this host. `on_link` runs in a
  /// later iteration of the loop, unless `stop` is requested before that.
  void connect(const Gid& host, Service service, std::uint32_t object, std::stop_token stop,
               OnLink on_link);
  [[nodiscard]] bool is_connecting() const noexcept { return connects_.size() != 0; }

 private:
  /// The TCP ports at which a service may be, in the order in which they are tried.
  [[nodiscard]] std::vector<std::uint16_t> tcp_ports_of(Service service) const;
  Task<HandshakeResult> dial(Gid host, Service service, std::uint32_t object);
  Task<> run_connect(Task<HandshakeResult> attempt, std::stop_token stop, OnLink on_link);

  Loop* loop_;
  const Adapter* adapter_;
  LocalInfo local_;
  /// Set if other hosts may connect.
  std::optional<Digest> key_;
  FaultInjector faults_;
  LoopScope connects_;
};

}  // namespace verbline::detail::dropin
