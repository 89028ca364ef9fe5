#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <verbline/worker.hpp>

#include "connect/acceptor.hpp"
#include "connect/listen_sockets.hpp"
#include "runtime/loop_scope.hpp"
#include "runtime/progress_thread.hpp"
#include "transport/fault/faulty_link.hpp"

namespace verbline::detail {

/// Makes the connections of a running worker that no task of the program awaits: it accepts the
/// clients that hold one of the worker's descriptors, and connects queue pairs in the background.
/// It owns the progress thread, which runs those handshakes from the first `served_address` on.
class ConnectionManager : NonMovable {
 public:
  /// What the connection manager needs from the layers above it.
  class Handler {
   public:
    /// As `AuthPolicyFor`, for a client with the credential of a grant or a queue pair. It may run
    /// on any thread, without the worker lock.
    [[nodiscard]] virtual AuthPolicy policy_for(const Identity& identity) const = 0;

    /// Takes over an accepted connection, under the worker lock.
    virtual void on_accepted(const Identity& identity, HandshakeResult result) = 0;

   protected:
    ~Handler() = default;
  };

  /// Starts a client's handshake. It may run on the progress thread.
  using Connect = std::function<Task<HandshakeResult>(const LocalInfo&)>;
  using OnConnected = std::function<void(Result<HandshakeResult>&)>;

  ConnectionManager(Loop& loop, LocalInfo local, const WorkerOptions& options,
                    PortSettings port_settings, Handler& handler);
  ~ConnectionManager();

  /// The worker's descriptor, with the addresses that the host has now. The first call opens the
  /// listening sockets.
  DescriptorData address();

  /// Like `address`, but for a grant or queue pair, which peers must be able to reach while the
  /// program does not poll. It also starts the progress thread, if the worker's options allow one.
  DescriptorData served_address();

  /// Runs `connect`, and then `on_connected` under the worker lock. If `stop` is requested under
  /// the worker lock before then, `on_connected` is not called.
  void connect_in_background(std::stop_token stop, Connect connect, OnConnected on_connected);

  /// Called with the link of each new endpoint. If the link needs a reader at all times, this
  /// starts the progress thread, provided that the worker's options allow one.
  void keep_reading(const Link& link);

  /// Applies the worker's fault plan to a new link. It needs the worker lock.
  void inject_faults(EstablishedLink& established) { faults_.inject(established); }

 private:
  void make_acceptor(std::optional<Acceptor>& acceptor, Loop& loop);
  void start_progress_thread();
  void move_handshakes_to_progress_thread();
  void serve(const Fd& socket, SocketKind kind);
  [[nodiscard]] bool is_for_this_worker(const Identity& identity) const;
  [[nodiscard]] AuthPolicy policy_for(const Identity& identity) const;
  Task<> accept(Loop& loop, std::unique_ptr<ServerHandshake> handshake);
  Task<> run_connect(Loop& loop, std::stop_token stop, Connect connect, OnConnected on_connected);

  /// Runs `callback` under the worker lock. `from` is the loop of the calling task: if that is the
  /// progress thread's loop, the callback is queued, and otherwise it runs at once.
  void run_locked(const Loop& from, std::function<void()> callback);

  LocalInfo local_;
  PortSettings port_settings_;
  Secret secret_ = random_value<Secret>();
  Loop* loop_;
  Handler* handler_;
  FaultInjector faults_;
  bool wants_progress_thread_;
  bool has_progress_thread_failed_ = false;
  bool are_handshakes_on_progress_thread_ = false;

  std::optional<ListenSockets> listen_sockets_;
  std::optional<Acceptor> acceptor_;
  LoopScope connects_;
  std::optional<ProgressThread> progress_thread_;
  /// It is made and used on the progress thread.
  std::optional<Acceptor> progress_acceptor_;
};

}  // namespace verbline::detail
