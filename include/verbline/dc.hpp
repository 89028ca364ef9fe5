#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <verbline/descriptor.hpp>
#include <verbline/queue_pair.hpp>

/// \file
/// The dynamically connected (DC) transport: one initiator reaches many targets without connecting
/// to them first. It runs in software over shm and tcp, and in hardware on mlx5 devices. On any
/// other RDMA device the constructors throw `unsupported`. Use these classes on their worker's
/// thread.

namespace verbline {

/// The destination of a `DcInitiator`'s request. A plain value, safe to copy and to share between
/// threads.
class DcAddress {
 public:
  /// Throws `invalid_argument` unless the descriptor is a `DcTarget`'s.
  explicit DcAddress(const Descriptor& target);

  /// Addresses the same target with `key` instead of the DC key in the descriptor.
  DcAddress(const Descriptor& target, std::uint64_t key);

  [[nodiscard]] const Descriptor& descriptor() const noexcept { return target_; }
  [[nodiscard]] std::uint32_t number() const noexcept;
  [[nodiscard]] std::uint64_t key() const noexcept { return key_; }

  bool operator==(const DcAddress&) const = default;

 private:
  Descriptor target_;
  std::uint64_t key_;
};

struct DcTargetOptions {
  /// Both are required: the target takes its receives from `shared_receives`, and completes them in
  /// `completions`.
  SharedReceiveQueue* shared_receives = nullptr;
  CompletionQueue* completions = nullptr;
  /// The DC key. A request with any other key fails with `remote_access_error`. By default, the key
  /// is random.
  std::optional<std::uint64_t> key{};
  /// As in `QueuePairOptions`.
  MemoryAccess remote_access =
      MemoryAccess::remote_write | MemoryAccess::remote_read | MemoryAccess::remote_atomic;
  /// The maximum number of connections to a software target. To any further initiator, the target
  /// appears to be absent.
  std::uint32_t max_connections = 1024;
};
static_assert(std::is_trivially_copyable_v<DcTargetOptions>);

/// A DC target (DCT). It serves any number of initiators, and sends no requests. A request that it
/// refuses does not affect other requests. Stopping the worker disables the target permanently.
///
/// Destroying a target loses no message whose send has succeeded: its completions stay in the
/// completion queue, and the receives that it has not used stay in the shared queue. On a card,
/// this holds for a message that has arrived whole within 2 s after the destructor began.
class DcTarget {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  DcTarget() = default;
  DcTarget(ProtectionDomain& domain, const DcTargetOptions& options);

  /// The value of `Completion::queue_pair` in the target's completions.
  [[nodiscard]] std::uint32_t number() const;

  /// Everything that an initiator needs to reach the target, including the DC key.
  [[nodiscard]] Descriptor descriptor();

 private:
  detail::Handle<detail::Qp> queue_;
  detail::Ref<detail::WorkerCore> worker_;
};

/// The stream settings of a `DcInitiator`. Both numbers are powers of two.
struct DcStreams {
  /// How many streams an RDMA device works on at a time. This does not limit the stream ids.
  std::uint32_t concurrent = 4;
  /// When this many streams are in error at the same time, the initiator enters the error state.
  std::uint32_t error_limit = 4;
};

struct DcInitiatorOptions {
  /// The queue in which posted requests complete. Awaited requests need no completion queue.
  CompletionQueue* completions = nullptr;
  /// Without streams there is only stream 0, and any failure puts the initiator into error.
  std::optional<DcStreams> streams{};
  /// The maximum number of connections that a software initiator keeps open. A stream holds a
  /// connection while it has outstanding requests. At the limit, the connection that has been idle
  /// longest is closed.
  std::uint32_t max_connections = 64;

  /// As in `QueuePairOptions`.
  std::uint32_t send_capacity = 256;
  std::uint32_t max_buffers = 16;
  std::uint32_t max_inline = 256;
  bool signal_all = false;
  std::uint8_t rnr_retries = 7;
  std::chrono::microseconds rnr_delay = std::chrono::milliseconds(1);
  std::chrono::milliseconds retry_timeout = std::chrono::seconds(4);
};
static_assert(std::is_trivially_copyable_v<DcInitiatorOptions>);

/// A DC initiator (DCI). It works like the send side of a `QueuePair` with `offloads`, but each
/// request names its target with `WorkRequest::to`. It cannot bind memory windows.
///
/// Requests run and complete in order only within a stream. When a request fails, the later
/// requests of its stream are flushed, until `reset_stream`. A request to an absent target fails
/// with `retries_exceeded`.
class DcInitiator {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  DcInitiator() = default;

  /// The initiator is ready to send at once.
  explicit DcInitiator(ProtectionDomain& domain, const DcInitiatorOptions& options = {});

  /// As in `QueuePair`.
  [[nodiscard]] std::uint32_t number() const;
  [[nodiscard]] QueuePairState state() const;
  [[nodiscard]] std::string error_reason() const;
  void post(std::span<const WorkRequest> requests);
  void post(const WorkRequest& request) { post({&request, 1}); }

  /// Like `QueuePair::execute`. Cancelling the operation puts the whole initiator into the error
  /// state, so for a deadline on one stream, use `post` instead.
  QueuePairExecute execute(const WorkRequest& request) {
    return QueuePairExecute(std::in_place, queue_.ref(), request);
  }

  /// Takes a stream out of the error state. Throws `invalid_argument` if the stream is not in
  /// error, or if the whole initiator is in error.
  void reset_stream(std::uint16_t stream);

  /// Drops the initiator's requests and completions, resets every stream, and makes the initiator
  /// ready to send.
  void reset();

  /// The number of connections that are open or being opened. Zero on an RDMA device.
  [[nodiscard]] std::size_t connections() const;

 private:
  detail::Handle<detail::Qp> queue_;
  detail::Ref<detail::WorkerCore> worker_;
};

}  // namespace verbline
