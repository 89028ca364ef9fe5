#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string_view>

#include "runtime/loop_scope.hpp"
#include "worker/listener_impl.hpp"

namespace verbline::detail {

/// A listener for Verbline peers.
class NativeListener final : public ListenerImpl {
 public:
  NativeListener(WorkerCore& worker, const SocketAddress& address, std::string_view key);

  [[nodiscard]] SocketAddress address() const override { return address_.socket_address(); }
  Task<Endpoint> accept() override;
  Task<> accept(QpConnector queue_pair) override;

 private:
  std::unique_ptr<ConnRequestImpl> take_request() override;
  void on_closed() noexcept override;
  Task<> enqueue(std::unique_ptr<ServerHandshake> server);

  /// Takes the oldest caller as far through its handshake as it can go without an `accept`.
  using Admission = Task<> (NativeListener::*)();
  Task<> admit_oldest();
  Task<> invite_oldest();

  /// Begins the admissions that are due, or else waits for a change.
  Task<> advance(Admission admission);
  Task<> attempt(Admission admission);

  Fd socket_;
  IpAddress address_;
  ForkGeneration generation_;
  std::deque<std::unique_ptr<ServerHandshake>> waiting_;
  /// `accept` has let these in, and not given them out yet.
  std::deque<Endpoint> admitted_;
  /// These came for a queue pair, and wait only to be offered one.
  std::deque<std::unique_ptr<ServerHandshake>> invited_;
  Clock::time_point last_admission_began_;
  std::optional<LoopScope> admissions_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace verbline::detail
