#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <verbline/worker.hpp>

#include "connect/connection_manager.hpp"
#include "qp/hw/hw_device.hpp"
#include "runtime/condition.hpp"
#include "runtime/spinner.hpp"
#include "worker/lifecycle.hpp"
#include "worker/unaccepted_peers.hpp"

namespace verbline::detail {

class SoftDevice;

/// Makes the program's handles to a connection, under the worker lock. Destroying an owning
/// endpoint aborts the connection.
struct EndpointFactory {
  static Endpoint owning(Ref<Connection> connection) noexcept {
    connection->mark_public();
    return {std::move(connection), true};
  }
  static Endpoint referring(Ref<Connection> connection) noexcept {
    connection->mark_public();
    return {std::move(connection), false};
  }
};

/// State that a higher layer keeps in a worker. It is destroyed, under the worker lock, when the
/// worker stops and its connections have ended.
class WorkerExtension : NonMovable {
 public:
  virtual ~WorkerExtension() = default;
};

/// The state behind a `Worker`: its event loop, tables, device and connection manager. The worker's
/// tasks, listeners and queue pairs may keep it alive after `shut_down`.
class WorkerCore final : public Counted, Lifecycle::Subject, ConnectionManager::Handler {
 public:
  WorkerCore(std::shared_ptr<const Settings> settings, const WorkerOptions& options);

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] WorkerTables& tables() const noexcept { return *tables_; }
  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] const LocalInfo& local_info() const noexcept { return local_; }
  [[nodiscard]] const Settings& settings() const noexcept { return *local_.settings; }
  [[nodiscard]] const PortSettings& port_settings() const noexcept { return port_settings_; }
  Spinner& spinner() noexcept { return spinner_; }
  Lifecycle& lifecycle() noexcept { return lifecycle_; }

  /// Null if the worker's queue pairs are in software.
  [[nodiscard]] const ib::RdmaDevice* rdma_device() const noexcept { return rdma_device_.get(); }
  [[nodiscard]] bool has_hw_device() const noexcept { return rdma_device_ != nullptr; }

  /// It needs the worker lock.
  [[nodiscard]] WorkerCounters counters() const;

  /// Refers to the worker until it stops. Unlike a `Ref`, the result may be copied and destroyed on
  /// any thread.
  [[nodiscard]] std::weak_ptr<WorkerCore> until_stopped() const noexcept { return while_running_; }

  /// The listeners, which are closed when the worker stops.
  List<ListenerImpl, WorkerCore>& listeners() noexcept { return listeners_; }

  /// The worker's UCP worker, which is null until UCX is first used. It needs the worker lock.
  std::unique_ptr<WorkerExtension>& extension() noexcept { return extension_; }

  // The next three functions throw `closed` if the worker is stopped or destroyed.

  void check_alive(const char* operation) const;
  ConnectionManager& connection_manager(const char* operation);

  /// For rdma_cm. Throws `unsupported` unless the worker has an RDMA device.
  [[nodiscard]] hw::HwDevice& hw_device() const;

  /// Runs a handshake, which fails with `closed` if the worker stops first. The awaiting task must
  /// hold a reference to this object.
  Task<HandshakeResult> unless_stopped(Task<HandshakeResult> handshake);

  /// Makes an endpoint of a connection that the program has awaited.
  Endpoint adopt(HandshakeResult result);

  /// Takes the oldest peer that connected with a descriptor and that `accept` has not returned yet,
  /// if there is one.
  std::optional<Endpoint> try_accept();
  /// Notified when `try_accept` may have a new peer, and when the worker stops.
  Condition& peer_connected() noexcept { return peer_connected_; }

  void shut_down() noexcept;

 private:
  void open() override;
  void close() noexcept override;
  [[nodiscard]] AuthPolicy policy_for(const Identity& identity) const override;
  void on_accepted(const Identity& identity, HandshakeResult result) override;

  /// Null if the worker's queue pairs are on an RDMA device.
  [[nodiscard]] SoftDevice* soft_device() const noexcept;

  WorkerOptions options_;
  LocalInfo local_;
  PortSettings port_settings_;
  Ref<Loop> loop_;
  Ref<WorkerTables> tables_;
  std::shared_ptr<ib::RdmaDevice> rdma_device_;
  Ref<Device> device_;
  Spinner spinner_;

  UnacceptedPeers unaccepted_peers_{*tables_};
  Condition peer_connected_;
  Condition stopped_;
  List<ListenerImpl, WorkerCore> listeners_;
  std::unique_ptr<WorkerExtension> extension_;
  /// Null unless the worker is starting or running.
  std::unique_ptr<ConnectionManager> connection_manager_;
  /// It owns nothing.
  std::shared_ptr<WorkerCore> while_running_;
  Lifecycle lifecycle_;
};

}  // namespace verbline::detail
