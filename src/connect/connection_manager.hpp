#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <verbline/worker.hpp>

#include "connect/acceptor.hpp"
#include "connect/listen_sockets.hpp"
#include "endpoint/worker_tables.hpp"
#include "qp/soft/requester_state.hpp"
#include "runtime/loop_scope.hpp"
#include "runtime/progress_thread.hpp"

namespace verbline::detail {

/// How links come to a running worker without its program asking: its ports, its queue pairs'
/// calls, and the progress thread that attends to both once there is one.
class ConnectionManager : NonMovable {
 public:
  /// Takes over a caller with a descriptor of the worker or of a grant, under the worker lock.
  using OnArrival = std::function<void(HandshakeResult)>;

  /// Makes a call on the given loop. It may be run on the progress thread's thread.
  using Connect = std::function<Task<HandshakeResult>(Loop&, const LocalInfo&)>;

  /// `device` is null if the worker's queue pairs are on a card, where no caller comes for them.
  ConnectionManager(LocalInfo local_info, WorkerTables& tables, SoftDevice* device,
                    const WorkerOptions& options, OnArrival on_arrival);
  ~ConnectionManager();

  /// Opens the ports, the first time.
  DescriptorData address();

  /// The same for something that peers are to reach while the program does not poll.
  DescriptorData served_address();

  /// Gives `sender` its link to the peer, or the reason why not, unless `wanted` is stopped first.
  void call_for(RequesterState& sender, std::stop_token wanted, Connect connect_to);

  /// Applies the fault plan to a new link. It needs the worker lock.
  void inject_faults(EstablishedLink& established_link);

 private:
  void start_acceptor(std::optional<Acceptor>& acceptor, Loop& loop);
  void start_progress_thread();
  [[nodiscard]] AuthPolicy policy_for(const Hello& hello) const;
  [[nodiscard]] AuthPolicy policy_for_queue_pair(const Hello& hello) const;
  Task<> on_authenticated(Loop& loop, std::unique_ptr<ServerHandshake> server);
  Task<> call(Loop& loop, RequesterState* sender, std::stop_token wanted, Connect connect_to);

  /// Runs `callback` under the worker lock: at once, unless `from` is the progress thread's loop.
  void hand_over(const Loop& from, std::function<void()> callback);

  LocalInfo local_info_;
  Secret secret_ = random_value<Secret>();
  WorkerTables* tables_;
  SoftDevice* device_;
  Loop* loop_;
  OnArrival on_arrival_;
  FaultPlan faults_;
  std::uint64_t faulty_links_ = 0;
  bool wants_progress_thread_;

  std::optional<ListenSockets> listen_sockets_;
  std::optional<Acceptor> acceptor_;
  LoopScope calls_;
  std::optional<ProgressThread> progress_thread_;
  std::optional<Acceptor> progress_acceptor_;
};

/// The key of a queue pair that is called by its raw parameters.
Digest raw_key(std::uint32_t number, std::uint32_t psn);

}  // namespace verbline::detail
