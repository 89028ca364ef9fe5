#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "connect/server_handshake.hpp"
#include "runtime/loop_scope.hpp"

namespace verbline::detail {

/// Takes callers in from listening sockets and screens them. Only so many are screened at a time,
/// and when there is no room, one that dawdles makes way.
class Acceptor : NonMovable {
 public:
  /// Takes over a caller that has passed. If it fails, that is only logged.
  using OnAuthenticated = std::function<Task<>(std::unique_ptr<ServerHandshake>)>;

  Acceptor(Loop& loop, LocalInfo local_info, AuthPolicyFor policy_for,
           OnAuthenticated on_authenticated);

  /// `socket` must outlive the door. It is a Unix one for shm.
  void serve(const Fd& socket, Transport kind);

  /// Leaves new callers to another door. Those that are in are still seen to.
  void stop_taking() noexcept { takers_.reset(); }

 private:
  struct PendingHandshake : Hook<> {
    const ServerHandshake* server = nullptr;
    Clock::time_point began = Clock::now();
  };

  Task<> take_callers(const Fd& socket, Transport kind);
  /// Returns why some have to wait, as an `errno`, or zero.
  int take_waiting(const Fd& socket, Transport kind);
  Task<> attend(Fd socket, Transport kind);
  Task<> authenticate(ServerHandshake& server);
  std::size_t pending_count() noexcept;
  bool evict_oldest() noexcept;

  Loop* loop_;
  LocalInfo local_info_;
  AuthPolicyFor policy_for_;
  OnAuthenticated on_authenticated_;
  List<PendingHandshake> pending_;
  LoopScope tasks_;
  std::optional<LoopScope> takers_;
};

}  // namespace verbline::detail
