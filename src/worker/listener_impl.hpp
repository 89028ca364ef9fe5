#pragma once

#include <memory>
#include <string_view>
#include <vector>
#include <verbline/listener.hpp>

#include "worker/qp_connector.hpp"
#include "worker/worker_core.hpp"

// The interfaces behind `Listener` and `ConnectionRequest`, which Verbline's own protocol and UCX
// each implement.

namespace verbline::detail {

/// A peer that waits at a listener. Destroying a request that has not been accepted rejects the
/// peer.
class ConnRequestImpl : NonMovable {
 public:
  virtual ~ConnRequestImpl() = default;

  [[nodiscard]] virtual SocketAddress remote_address() const = 0;
  [[nodiscard]] virtual bool is_for_queue_pair() const noexcept = 0;

  [[nodiscard]] virtual Bytes private_data() const noexcept = 0;

  /// The listener's worker. Throws `closed` if that has stopped since the request came. Call it on
  /// that worker's thread.
  [[nodiscard]] virtual Ref<WorkerCore> listening_worker() const = 0;

  /// Both overloads complete the handshake on `worker`. The request must outlive the task.
  virtual Task<Endpoint> accept(Ref<WorkerCore> worker, std::vector<std::byte> private_data) = 0;
  virtual Task<> accept(Ref<WorkerCore> worker, QpConnector queue_pair,
                        std::vector<std::byte> private_data) = 0;

  /// Tells the peer why it is about to be rejected, if the protocol can carry a reason.
  virtual void set_reject_reason(std::string_view reason) = 0;
};

/// The state behind a `Listener`. A task that awaits one of its functions must hold a reference to
/// the listener.
class ListenerImpl : public Counted, public Hook<WorkerCore> {
 public:
  [[nodiscard]] virtual SocketAddress address() const = 0;
  virtual Task<Endpoint> accept() = 0;
  virtual Task<> accept(QpConnector queue_pair) = 0;
  virtual Task<ConnectionRequest> next_request() = 0;

  /// Stops listening, and rejects the waiting peers. A second call does nothing. `why` is a string
  /// literal, for the errors of later calls.
  void close(const char* why) noexcept {
    if (linked()) {
      unlink();
      on_closed(why);
    }
  }

 protected:
  explicit ListenerImpl(WorkerCore& worker) noexcept : worker_(worker) {
    worker.listeners().push_back(*this);
  }

  virtual void on_closed(const char* why) noexcept = 0;

  Ref<WorkerCore> worker_;
};

/// Resolves `address`, and keeps the results that the settings allow. Throws if none is left.
std::vector<IpAddress> addresses_to_listen_on(const Settings& settings,
                                              const SocketAddress& address);

}  // namespace verbline::detail
