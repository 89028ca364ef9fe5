#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "connect/port_share.hpp"
#include "connect/server_handshake.hpp"
#include "runtime/loop_scope.hpp"

namespace verbline::detail {

/// How many clients an acceptor authenticates at a time. Clients that the program has not accepted
/// may take only a small part of the process's file descriptors.
std::size_t max_pending_handshakes() noexcept;

/// Accepts connections from listening sockets, and authenticates their clients. While it has no
/// room for another client, new clients wait in the kernel's backlog. A client that has itself kept
/// its handshake waiting is then evicted.
class Acceptor : NonMovable {
 public:
  struct Handlers {
    AuthPolicyFor policy_for;
    /// Takes over the handshake of an authenticated client. A failure of the task is only logged.
    std::function<Task<>(std::unique_ptr<ServerHandshake>)> on_authenticated;
    /// If set, its task ends once the owner has room for more clients.
    std::function<Task<>()> until_room{};
  };

  /// `share` is null unless the TCP sockets are those of a shared port. It must outlive the
  /// acceptor.
  Acceptor(Loop& loop, LocalInfo local, Handlers handlers, PortShare* share = nullptr);

  /// `listener` must outlive the acceptor.
  void serve(const Fd& listener, SocketKind kind);

  /// Stops accepting, so that another acceptor can serve the same sockets. The handshakes that have
  /// begun continue.
  void stop_accepting() noexcept { accept_loops_.reset(); }

 private:
  /// A handshake whose client is not authenticated yet.
  struct PendingHandshake : Hook<> {
    ServerHandshake* handshake = nullptr;
    bool is_evicted = false;
  };

  /// Starts the handshake of one waiting client. Returns zero, or the `errno` that prevented it.
  using Admit = std::function<int()>;

  Task<> accept_loop(const Fd& ready, Admit admit);

  /// Admits the clients that wait. Returns zero, or the `errno` because of which some were left.
  /// `EBUSY` means that the handshakes in progress leave no room.
  int admit_waiting(const Fd& ready, const Admit& admit);
  [[nodiscard]] int check_room() noexcept;
  int admit_from(const Fd& listener, SocketKind kind);
  int admit_from_share();

  Task<> handle_new_client(Fd socket, SocketKind kind);
  Task<> handle_client(std::unique_ptr<ServerHandshake> handshake, bool is_identified);
  /// Leaves `handshake` empty if the client has come for another share of the port.
  Task<> identify(std::unique_ptr<ServerHandshake>& handshake, PendingHandshake& pending);
  void check_interface(const ServerHandshake& handshake) const;
  void note_refusal(const Error& cause) const;

  /// Returns false if no client has been slow enough to be evicted.
  bool evict_slowest() noexcept;

  Loop* loop_;
  LocalInfo local_;
  Handlers handlers_;
  PortShare* share_;
  List<PendingHandshake> pending_;
  LoopScope handshakes_;
  std::optional<LoopScope> accept_loops_;
};

}  // namespace verbline::detail
