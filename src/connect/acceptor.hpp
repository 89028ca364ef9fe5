#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "connect/server_handshake.hpp"
#include "runtime/loop_scope.hpp"

namespace verbline::detail {

/// Accepts connections from listening sockets, and authenticates their clients. It limits the
/// number of unauthenticated handshakes. At the limit, a new client evicts the oldest handshake, if
/// that handshake has run for too long.
class Acceptor : NonMovable {
 public:
  /// Takes over the handshake of an authenticated client. A failure of the task is only logged.
  using OnAuthenticated = std::function<Task<>(std::unique_ptr<ServerHandshake>)>;

  Acceptor(Loop& loop, LocalInfo local, AuthPolicyFor policy_for, OnAuthenticated on_authenticated);

  /// `listener` must outlive the acceptor.
  void serve(const Fd& listener, SocketKind kind);

  /// Stops accepting, so that another acceptor can serve the same sockets. The handshakes that have
  /// begun continue.
  void stop_accepting() noexcept { accept_loops_.reset(); }

 private:
  /// A handshake whose client is not authenticated yet.
  struct PendingHandshake : Hook<> {
    const ServerHandshake* handshake = nullptr;
    Clock::time_point started = Clock::now();
  };

  Task<> accept_loop(const Fd& listener, SocketKind kind);

  /// Accepts the connections in the listen backlog. Returns zero, or the `errno` because of which
  /// some were left there. `EBUSY` means that the limit of unauthenticated handshakes is reached.
  int accept_waiting(const Fd& listener, SocketKind kind);
  Task<> handle_client(Fd socket, SocketKind kind);
  Task<> authenticate(ServerHandshake& handshake);
  std::size_t pending_count() noexcept;

  /// Returns false if no handshake is old enough to be evicted.
  bool evict_oldest() noexcept;

  Loop* loop_;
  LocalInfo local_;
  AuthPolicyFor policy_for_;
  OnAuthenticated on_authenticated_;
  List<PendingHandshake> pending_;
  LoopScope handshakes_;
  std::optional<LoopScope> accept_loops_;
};

}  // namespace verbline::detail
