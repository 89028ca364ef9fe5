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
/// Dynamically connected transport: one initiator reaches many targets, and connects to none. It
/// runs in software over shm and tcp, and on mlx5 cards. On any other card the constructors throw
/// `unsupported`. Use all of it on its worker's thread.

namespace verbline {

/// Where a request of a `DcInitiator` goes. A plain value, safe to copy and to share between
/// threads.
class DcAddress {
 public:
  /// Throws `invalid_argument` unless the descriptor is a `DcTarget`'s.
  explicit DcAddress(const Descriptor& target);

  /// The same target, under another key than the descriptor's.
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
  /// Both are needed: where its receives come from, and where they complete.
  SharedReceiveQueue* shared_receives = nullptr;
  CompletionQueue* completions = nullptr;
  /// What a request must name, or fail with `remote_access_error`. By default, a random one.
  std::optional<std::uint64_t> key{};
  /// As in `QueuePairOptions`.
  MemoryAccess remote_access =
      MemoryAccess::remote_write | MemoryAccess::remote_read | MemoryAccess::remote_atomic;
  /// In software, the most connections that it takes. An initiator that comes for one more finds it
  /// absent.
  std::uint32_t max_connections = 1024;
};
static_assert(std::is_trivially_copyable_v<DcTargetOptions>);

/// Serves any number of initiators, and sends nothing. A request that it refuses harms no other.
/// Stopping the worker ends it for good.
class DcTarget {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  DcTarget() = default;
  DcTarget(ProtectionDomain& domain, const DcTargetOptions& options);

  /// The `queue_pair` of its completions.
  [[nodiscard]] std::uint32_t number() const;

  /// All that an initiator needs, the key included.
  [[nodiscard]] Descriptor descriptor();

 private:
  detail::Handle<detail::Qp> queue_;
  detail::Ref<detail::WorkerCore> worker_;
};

/// Both are powers of two.
struct DcStreams {
  /// How many streams a card works on at a time. It does not limit their ids.
  std::uint32_t concurrent = 4;
  /// When so many are in error together, the initiator goes into error.
  std::uint32_t error_limit = 4;
};

struct DcInitiatorOptions {
  /// Where posted requests complete. Awaited ones need none.
  CompletionQueue* completions = nullptr;
  /// Without streams there is only stream 0, and any failure puts the initiator into error.
  std::optional<DcStreams> streams{};
  /// In software, the most connections that it keeps. A stream holds one while it has requests out,
  /// and the one that has been idle longest makes way.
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

/// The sending half of a `QueuePair` with `offloads`, whose requests each name a target with
/// `WorkRequest::to`. It binds no windows.
///
/// Requests run and complete in order only within a stream. One that fails has the later ones of
/// its stream flushed, until `reset_stream`. An absent target gives `retries_exceeded`.
class DcInitiator {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  DcInitiator() = default;

  /// It is ready to send at once.
  explicit DcInitiator(ProtectionDomain& domain, const DcInitiatorOptions& options = {});

  /// As in `QueuePair`.
  [[nodiscard]] std::uint32_t number() const;
  [[nodiscard]] QueuePairState state() const;
  [[nodiscard]] std::string error_reason() const;
  void post(std::span<const WorkRequest> requests);
  void post(const WorkRequest& request) { post({&request, 1}); }

  /// Cancelling it puts the whole initiator into error. For a deadline on one stream, post instead.
  QueuePairExecute execute(const WorkRequest& request) {
    return QueuePairExecute(std::in_place, queue_.share(), request);
  }

  /// Revives a stream that is in error. Throws `invalid_argument` for one that is not, or if the
  /// initiator itself is.
  void reset_stream(std::uint16_t stream);

  /// Drops its requests and completions, revives every stream, and makes it ready to send.
  void reset();

  /// How many connections it has open or is making. A card has none to count.
  [[nodiscard]] std::size_t connections() const;

 private:
  detail::Handle<detail::Qp> queue_;
  detail::Ref<detail::WorkerCore> worker_;
};

}  // namespace verbline
