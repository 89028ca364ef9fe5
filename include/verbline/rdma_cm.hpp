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
/// Connects queue pairs through rdma_cm, to each other or to any program that uses librdmacm with
/// `RDMA_PS_TCP`. Verbline adds nothing to the rdma_cm messages, so peers are not authenticated.
/// These functions need a context with the transport `verbs`, and fail with `unsupported`
/// otherwise. Use them on the worker's thread.
///
/// A queue pair disconnects when it is reset or destroyed, or when its process ends. Its peer then
/// gets the event `disconnected`, and enters the error state.

namespace verbline {

namespace detail::hw {
class CmListener;
class CmRequest;
}  // namespace detail::hw

struct RdmaCmOptions {
  /// Up to 56 bytes for the listening program. They are copied.
  Bytes private_data{};
  /// If set, this vector receives the private data of a rejection. It must outlive the task.
  std::vector<std::byte>* rejection = nullptr;
  /// The time limit for resolving the peer's address, and then for resolving the route.
  std::chrono::milliseconds resolve_timeout = std::chrono::seconds(2);
};
static_assert(std::is_trivially_copyable_v<RdmaCmOptions>);

/// Connects `queue_pair`, which must be in the state `init`, and returns the private data of the
/// listener's reply, which the transport pads with zeros. Fails with `rejected` or `unreachable`,
/// and may then be called again. The queue pair may be moved during the task, and destroying it
/// fails the task.
Task<std::vector<std::byte>> rdma_cm_connect(QueuePair& queue_pair, const SocketAddress& listener,
                                             const RdmaCmOptions& options = {});
Task<std::vector<std::byte>> rdma_cm_connect(QueuePair& queue_pair, std::string_view listener,
                                             const RdmaCmOptions& options = {});

/// An incoming rdma_cm connection request. Destroying an unanswered request rejects it.
class RdmaCmRequest {
 public:
  RdmaCmRequest(RdmaCmRequest&& other) noexcept;
  RdmaCmRequest& operator=(RdmaCmRequest&& other) noexcept;
  RdmaCmRequest(const RdmaCmRequest&) = delete;
  RdmaCmRequest& operator=(const RdmaCmRequest&) = delete;
  ~RdmaCmRequest();

  [[nodiscard]] SocketAddress remote_address() const;

  /// The peer's private data, padded with zeros. It is valid until the request is answered.
  [[nodiscard]] Bytes private_data() const;

  /// Connects `queue_pair`, which must belong to the same worker and be in the state `init`, and
  /// waits until the peer has confirmed. If the task fails or is cancelled, the queue pair is left
  /// in the error state. The task takes ownership of the request, and copies `private_data`, which
  /// has up to 196 bytes.
  Task<> accept(QueuePair& queue_pair, Bytes private_data = {});

  /// Rejects the request, and sends the peer up to 148 bytes of private data.
  void reject(Bytes private_data = {});

 private:
  friend detail::Internals;

  explicit RdmaCmRequest(std::unique_ptr<detail::hw::CmRequest> request) noexcept;

  std::unique_ptr<detail::hw::CmRequest> request_;
};

/// Listens for rdma_cm connection requests. Destroying the listener, or stopping its worker,
/// rejects the requests that it still holds and fails its waits with `closed`.
class RdmaCmListener {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  RdmaCmListener() = default;

  /// `address` is an address of the RDMA device, or a wildcard. rdma_cm's port numbers are separate
  /// from TCP's.
  RdmaCmListener(Worker& worker, const SocketAddress& address);
  RdmaCmListener(Worker& worker, std::string_view address)
      : RdmaCmListener(worker, SocketAddress::parse(address)) {}

  /// The address that the listener is bound to. If port 0 was requested, this has the real port.
  [[nodiscard]] SocketAddress address() const;

  /// Waits for the oldest request. Cancelling consumes no request.
  Task<RdmaCmRequest> next_request();

 private:
  detail::Handle<detail::hw::CmListener> listener_;
};

}  // namespace verbline
