#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "connect/tcp_port.hpp"
#include "runtime/accept_queue.hpp"
#include "runtime/loop_scope.hpp"
#include "worker/listener_impl.hpp"

namespace verbline::detail {

/// A listener for Verbline peers.
///
/// `accept` completes handshakes in tasks that the listener owns. So cancelling an `accept` loses
/// no peer, and a peer that stalls in its handshake does not block the peers behind it.
class NativeListener final : public ListenerImpl {
 public:
  NativeListener(WorkerCore& worker, const SocketAddress& address, const ListenOptions& options);

  [[nodiscard]] SocketAddress address() const override { return address_.socket_address(); }
  Task<Endpoint> accept() override;
  Task<> accept(QpConnector queue_pair) override;
  Task<ConnectionRequest> next_request() override;

 private:
  void on_closed(const char* why) noexcept override;

  /// Joins the port that the worker was given, in place of opening `socket_`.
  void join_worker_port(const IpAddress& address, bool shares_port);
  Task<> enqueue(std::unique_ptr<ServerHandshake> handshake);
  Task<> until_room();

  /// The part of a handshake that runs in a task of the listener. It ends by adding the peer to
  /// `endpoints_` or `prepared_`, from where `accept` takes it.
  using Step = Task<> (NativeListener::*)(std::unique_ptr<ServerHandshake>);
  Task<> complete_endpoint(std::unique_ptr<ServerHandshake> handshake);
  Task<> prepare_queue_pair(std::unique_ptr<ServerHandshake> handshake);

  /// Starts `step` for the oldest requests, unless a recent step is still running. If it starts
  /// nothing, it waits until a request arrives, a step ends, or `stall_time` has passed.
  Task<> advance(Step step);
  Task<> run_step(Step step, std::unique_ptr<ServerHandshake> handshake);

  Fd socket_;
  std::unique_ptr<PortShare> share_;
  std::optional<TcpPort> worker_port_;
  IpAddress address_;
  /// The clients that are authenticated.
  AcceptQueue<ServerHandshake> requests_;
  /// Connected endpoints that `accept` has not returned yet.
  std::deque<Endpoint> endpoints_;
  /// Clients that wait only for the descriptor of a queue pair.
  std::deque<std::unique_ptr<ServerHandshake>> prepared_;
  Clock::time_point last_step_started_;
  std::optional<LoopScope> steps_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace verbline::detail
