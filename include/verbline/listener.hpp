#pragma once

#include <memory>
#include <string_view>
#include <type_traits>
#include <verbline/detail/ref.hpp>
#include <verbline/endpoint.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>

namespace verbline {

class QueuePair;
class Worker;

namespace detail {
class ConnRequestImpl;
class ListenerImpl;
}  // namespace detail

struct ListenOptions {
  /// If not empty, only peers that prove that they know this key can connect. The key is copied.
  /// Without a key, connections are still encrypted, but neither side is authenticated.
  std::string_view key{};
  /// For a `ucx://` address, which takes no key.
  UcxOptions ucx{};
  /// Lets other listeners of this user, in this process or another, listen on the same port if they
  /// set this too. The clients are divided among them. On the worker's own `WorkerOptions::port`,
  /// only the listeners of this process can share. Not for a `ucx://` address.
  bool share_port = false;
};
static_assert(std::is_trivially_copyable_v<ListenOptions>);

/// An incoming connection that waits to be accepted or rejected. If the listener has a key, the
/// peer has already proved that it knows the key. Destroying an unanswered request rejects it.
///
/// Call `accept` on the thread of the listener's worker. Unless the peer is a UCX peer, the request
/// may be moved to any thread, where it can be read, rejected, or given to `Worker::accept`.
class ConnectionRequest {
 public:
  ConnectionRequest(ConnectionRequest&& other) noexcept;
  ConnectionRequest& operator=(ConnectionRequest&& other) noexcept;
  ConnectionRequest(const ConnectionRequest&) = delete;
  ConnectionRequest& operator=(const ConnectionRequest&) = delete;
  ~ConnectionRequest();

  [[nodiscard]] SocketAddress remote_address() const;

  /// The peer's `ConnectOptions::private_data`. It is valid until the request is answered.
  [[nodiscard]] Bytes private_data() const;

  /// Completes the handshake, and sends the peer a copy of `private_data`, which has up to
  /// `max_private_data` bytes. Fails if the peer has disconnected in the meantime. The task takes
  /// ownership of the request, so this object need not outlive the task.
  Task<Endpoint> accept(Bytes private_data = {});

  /// Whether the peer called `QueuePair::connect`. If so, use `accept(QueuePair&)`, and otherwise
  /// `accept()`. The wrong overload rejects the peer, and fails with `invalid_argument`.
  [[nodiscard]] bool is_for_queue_pair() const;

  /// Connects `queue_pair` to the peer's queue pair. `queue_pair` must belong to the same worker
  /// and be in the state `init`.
  Task<> accept(QueuePair& queue_pair, Bytes private_data = {});

  /// Makes the peer's `connect` fail with `rejected`. The error message includes `reason`, unless
  /// the peer is a UCX peer.
  void reject(std::string_view reason = {});

 private:
  friend class Worker;
  friend detail::Internals;

  explicit ConnectionRequest(std::unique_ptr<detail::ConnRequestImpl> request) noexcept;

  std::unique_ptr<detail::ConnRequestImpl> request_;
};

/// A listening socket. Use it on its worker's thread. Destroying it rejects the requests that it
/// still holds and fails its waits with `closed`; endpoints that it accepted stay open.
class Listener {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  Listener() = default;
  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener&& other) noexcept;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// The address that the listener is bound to. If port 0 was requested, this has the real port.
  [[nodiscard]] SocketAddress address() const;

  /// Waits for the oldest request. Cancelling consumes no request.
  Task<ConnectionRequest> next_request();

  /// Accepts the next peer, and skips any peer that disconnects or stalls during the handshake.
  /// Peers that called `QueuePair::connect` are rejected.
  Task<Endpoint> accept();

  /// Accepts the next peer that called `QueuePair::connect`, and rejects earlier peers that did
  /// not. Like the other overload, it skips peers that disconnect or stall. Cancelling either
  /// overload loses no peer that is still waiting.
  Task<> accept(QueuePair& queue_pair);

 private:
  friend class Worker;

  explicit Listener(detail::Ref<detail::ListenerImpl> state) noexcept;

  detail::Ref<detail::ListenerImpl> state_;
};

}  // namespace verbline
