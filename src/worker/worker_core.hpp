#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>
#include <verbline/combinators.hpp>
#include <verbline/endpoint.hpp>
#include <verbline/worker.hpp>

#include "connect/connection_manager.hpp"
#include "runtime/condition.hpp"
#include "runtime/spinner.hpp"
#include "ucx/back_end.hpp"
#include "worker/arrivals.hpp"
#include "worker/lifecycle.hpp"

namespace verbline::detail {

/// These need the worker lock.
struct EndpointFactory {
  static Endpoint owning(Ref<Connection> connection) noexcept {
    connection->expose();
    return {std::move(connection), true};
  }
  static Endpoint referring(Ref<Connection> connection) noexcept {
    connection->expose();
    return {std::move(connection), false};
  }
};

/// What stands behind a `Worker`. Its tasks, listeners and queue pairs may keep it alive after
/// `shut_down`.
class WorkerCore final : public Counted, Lifecycle::Subject {
 public:
  WorkerCore(std::shared_ptr<const Settings> settings, const WorkerOptions& options);

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] WorkerTables& tables() const noexcept { return *tables_; }
  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] const LocalInfo& local_info() const noexcept { return local_info_; }
  [[nodiscard]] bool has_hw_device() const noexcept {
    return local_info_.settings->cards.chosen.has_value();
  }
  [[nodiscard]] const verbs::Counters& verbs_counters() const noexcept { return *counters_; }
  Spinner& spinner() noexcept { return spinner_; }
  Lifecycle& lifecycle() noexcept { return lifecycle_; }

  /// It needs the worker lock.
  [[nodiscard]] WorkerCounters counters() const;

  /// The listeners, which close when the worker stops.
  List<ListenerImpl, WorkerCore>& listeners() noexcept { return listeners_; }

  /// These two throw `closed`, in the name of `operation`, if the worker is stopped or destroyed.
  void check_alive(const char* operation) const;
  ConnectionManager& connection_manager(const char* operation);

  /// These two need the worker lock. The first opens it when it is first needed, and throws as
  /// above.
  ucx::UcpWorker& ucp_worker(const char* operation);
  UcxKey export_to_ucx(Region region);

  /// Its device, for rdma_cm. Throws `unsupported` unless that is a card, and `closed` as above.
  [[nodiscard]] verbs::HwDevice& card() const;

  /// Runs a handshake, which fails with `closed` if the worker stops first. Whoever awaits it keeps
  /// the worker's core alive.
  Task<HandshakeResult> unless_stopped(Task<HandshakeResult> handshake);

  Endpoint adopt(HandshakeResult established);

  /// The oldest peer that came by descriptor and has not been given out, if any.
  std::optional<Endpoint> take_arrival();
  Condition& arrived() noexcept { return arrived_; }

  void shut_down() noexcept;

 private:
  void open() override;
  void close() noexcept override;
  void on_arrival(HandshakeResult established);

  WorkerOptions options_;
  LocalInfo local_info_;
  Ref<Loop> loop_;
  Ref<WorkerTables> tables_;
  std::shared_ptr<verbs::Counters> counters_ = std::make_shared<verbs::Counters>();
  Ref<Device> device_;
  Spinner spinner_;
  AcceptQueue arrivals_{*tables_};
  Condition arrived_;
  Condition stopped_;
  List<ListenerImpl, WorkerCore> listeners_;
  /// They outlast the station that has opened them to peers.
  std::vector<Region> exported_;
  std::unique_ptr<ucx::UcpWorker> ucp_worker_;
  /// There is one while it is starting or running.
  std::unique_ptr<ConnectionManager> connection_manager_;
  Lifecycle lifecycle_;
};

}  // namespace verbline::detail
