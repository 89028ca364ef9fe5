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

namespace detail {
class ConnRequestImpl;
class ListenerImpl;
}  // namespace detail

struct ListenOptions {
  /// If not empty, only peers that prove they know this key get in. It is copied.
  std::string_view key{};
  /// For a `ucx://` address, which takes no key.
  UcxOptions ucx{};
};
static_assert(std::is_trivially_copyable_v<ListenOptions>);

/// A peer that has reached a listener, proved the key if there is one, and waits for an answer.
/// Destroying it unanswered rejects it. Use it on its worker's thread.
class ConnectionRequest {
 public:
  ConnectionRequest(ConnectionRequest&& other) noexcept;
  ConnectionRequest& operator=(ConnectionRequest&& other) noexcept;
  ConnectionRequest(const ConnectionRequest&) = delete;
  ConnectionRequest& operator=(const ConnectionRequest&) = delete;
  ~ConnectionRequest();

  [[nodiscard]] SocketAddress remote_address() const;

  /// Completes the handshake. It fails if the peer has left meanwhile. The task takes the request
  /// over, so this object need not outlive it.
  Task<Endpoint> accept();

  /// Whether the peer called `QueuePair::connect`. Accepting it in the wrong way rejects it, and
  /// fails with `invalid_argument`.
  [[nodiscard]] bool is_for_queue_pair() const;

  /// Connects `queue_pair`, which is of the same worker and in the state `init`, to the peer's.
  Task<> accept(QueuePair& queue_pair);

  /// The peer's `connect` fails with `rejected`, and with `reason` in its message unless it is
  /// a UCX peer.
  void reject(std::string_view reason = {});

 private:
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

  /// The address that it is bound to, with the real port if 0 was asked for.
  [[nodiscard]] SocketAddress address() const;

  /// Gives the oldest request. Cancelling consumes none.
  Task<ConnectionRequest> next_request();

  /// Accepts the next peer, passing over any that leave or stall during the handshake. Peers
  /// that came for a queue pair are rejected.
  Task<Endpoint> accept();

  /// Accepts the next peer that came for a queue pair, and rejects those before it that did not. It
  /// passes over peers as the other does. Cancelling either loses no peer that is still waiting.
  Task<> accept(QueuePair& queue_pair);

 private:
  friend class Worker;

  explicit Listener(detail::Ref<detail::ListenerImpl> state) noexcept;

  detail::Ref<detail::ListenerImpl> state_;
};

}  // namespace verbline
