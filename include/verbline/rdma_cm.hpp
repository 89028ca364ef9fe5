#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>
#include <verbline/bytes.hpp>
#include <verbline/detail/handle.hpp>
#include <verbline/queue_pair.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>

/// \file
/// Connecting queue pairs through rdma_cm, to each other or to any program that uses librdmacm with
/// `RDMA_PS_TCP`. Nothing is added to the wire, so nothing is authenticated either. All of it needs
/// a context with the transport `verbs`, and fails with `unsupported` otherwise. Use it on its
/// worker's thread.
///
/// Resetting or destroying a queue pair disconnects it, as the end of its process does. Its peer
/// then gets the event `disconnected`, and goes into error.

namespace verbline {

namespace detail::verbs {
class CmListener;
class CmRequest;
}  // namespace detail::verbs

struct RdmaCmOptions {
  /// For the listener's program: up to 56 bytes. They are copied.
  Bytes private_data{};
  /// If set, it gets the private data of a rejection. It must outlive the task.
  std::vector<std::byte>* rejection = nullptr;
  /// How long it may take to find the peer's address, and then the route.
  std::chrono::milliseconds resolve_timeout = std::chrono::seconds(2);
};
static_assert(std::is_trivially_copyable_v<RdmaCmOptions>);

/// Connects `queue_pair`, which is in the state `init`, and gives the private data of the answer.
/// The transport pads that with zeros. Fails with `rejected` or `unreachable`, and may then be
/// called again. The queue pair may be moved meanwhile, and destroying it fails the task.
Task<std::vector<std::byte>> rdma_cm_connect(QueuePair& queue_pair, const SocketAddress& listener,
                                             const RdmaCmOptions& options = {});
Task<std::vector<std::byte>> rdma_cm_connect(QueuePair& queue_pair, std::string_view listener,
                                             const RdmaCmOptions& options = {});

/// A peer that waits for an answer. Destroying it unanswered rejects it.
class RdmaCmRequest {
 public:
  RdmaCmRequest(RdmaCmRequest&& other) noexcept;
  RdmaCmRequest& operator=(RdmaCmRequest&& other) noexcept;
  RdmaCmRequest(const RdmaCmRequest&) = delete;
  RdmaCmRequest& operator=(const RdmaCmRequest&) = delete;
  ~RdmaCmRequest();

  [[nodiscard]] SocketAddress remote_address() const;

  /// Padded with zeros. It is valid until the request is answered.
  [[nodiscard]] Bytes private_data() const;

  /// Connects `queue_pair`, which is of the same worker and in the state `init`, and waits until
  /// the peer has confirmed. If that fails or is cancelled, the queue pair is in error. The task
  /// takes the request over, and copies `private_data`, which has up to 196 bytes.
  Task<> accept(QueuePair& queue_pair, Bytes private_data = {});

  /// With up to 148 bytes for the peer.
  void reject(Bytes private_data = {});

 private:
  friend detail::Internals;

  explicit RdmaCmRequest(std::unique_ptr<detail::verbs::CmRequest> request) noexcept;

  std::unique_ptr<detail::verbs::CmRequest> request_;
};

/// Destroying it, or stopping its worker, rejects the requests that it still holds and fails its
/// waits with `closed`.
class RdmaCmListener {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  RdmaCmListener() = default;

  /// `address` is one of the card's, or a wildcard. Its ports are apart from TCP's.
  RdmaCmListener(Worker& worker, const SocketAddress& address);
  RdmaCmListener(Worker& worker, std::string_view address)
      : RdmaCmListener(worker, SocketAddress::parse(address)) {}

  /// With the real port if 0 was asked for.
  [[nodiscard]] SocketAddress address() const;

  /// Gives the oldest request. Cancelling consumes none.
  Task<RdmaCmRequest> next_request();

 private:
  detail::Handle<detail::verbs::CmListener> listener_;
};

}  // namespace verbline
