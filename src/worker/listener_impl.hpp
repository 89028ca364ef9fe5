#pragma once

#include <memory>
#include <string_view>
#include <verbline/listener.hpp>

#include "worker/qp_connector.hpp"
#include "worker/worker_core.hpp"

// What listeners for Verbline peers and for UCX peers have in common.

namespace verbline::detail {

/// What stands behind a `ConnectionRequest`. Destroying it unanswered rejects the peer.
class ConnRequestImpl : NonMovable {
 public:
  virtual ~ConnRequestImpl() = default;

  [[nodiscard]] virtual SocketAddress remote_address() const = 0;
  [[nodiscard]] virtual bool is_for_queue_pair() const noexcept = 0;

  /// These complete the handshake. The application outlives the task.
  virtual Task<Endpoint> admit() = 0;
  virtual Task<> admit(QpConnector queue_pair) = 0;

  /// Says why it is about to be rejected, if the peer can be told.
  virtual void explain(std::string_view reason) = 0;
};

/// What stands behind a `Listener`. Whoever awaits one of its tasks holds a share in it.
class ListenerImpl : public Counted, public Hook<WorkerCore> {
 public:
  [[nodiscard]] virtual SocketAddress address() const = 0;
  virtual Task<Endpoint> accept() = 0;
  virtual Task<> accept(QpConnector queue_pair) = 0;
  Task<ConnectionRequest> next_request();

  /// `why` is a literal.
  void close(const char* why) noexcept;

 protected:
  explicit ListenerImpl(WorkerCore& worker) noexcept;

  /// The oldest, or null.
  virtual std::unique_ptr<ConnRequestImpl> take_request() = 0;
  virtual void on_closed() noexcept = 0;

  void check_open(const char* operation) const;

  Ref<WorkerCore> worker_;
  Condition changed_;

 private:
  const char* closed_because_ = nullptr;
};

/// The addresses of the host that this machine may listen on. There is at least one.
std::vector<IpAddress> addresses_to_listen_on(const Settings& settings,
                                              const SocketAddress& address);

}  // namespace verbline::detail
