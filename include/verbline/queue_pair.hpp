#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <verbline/completion_queue.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/detail/queue_requests.hpp>
#include <verbline/protection_domain.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>
#include <verbline/work_request.hpp>
#include <verbline/worker.hpp>

namespace verbline {

namespace detail {
class QpConnector;
class QpFactory;
}  // namespace detail

using QueuePairExecute = Awaitable<detail::AwaitedSend>;
using QueuePairReceive = Awaitable<detail::AwaitedReceive>;

/// Receives that several queue pairs draw on. Use it on its worker's thread. Its keys are checked
/// against its own domain, and each completion goes to the queue pair that the message came in on.
/// Destroying it drops its receives, and puts those queue pairs into error.
class SharedReceiveQueue {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  SharedReceiveQueue() = default;
  explicit SharedReceiveQueue(ProtectionDomain& domain, std::size_t capacity = 1024);

  /// Unique among the worker's queues.
  [[nodiscard]] std::uint32_t number() const;

  /// As `QueuePair::post`.
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(const ReceiveWorkRequest& request) { post({&request, 1}); }

  /// Asks for one `receive_limit_reached` event, when a message leaves fewer than `count` receives.
  /// That is at most the capacity.
  void set_limit(std::size_t count);

 private:
  friend class detail::QpFactory;

  detail::Handle<detail::RecvQueue> queue_;
};

struct QueuePairOptions {
  /// Where posted requests complete; they may be one queue. Awaited requests need neither.
  CompletionQueue* send_completions = nullptr;
  CompletionQueue* receive_completions = nullptr;
  /// Takes the place of its own receive queue. It needs `receive_completions`.
  SharedReceiveQueue* shared_receives = nullptr;

  /// How many posted requests each queue holds. As on a card, a request keeps its place in the send
  /// queue until its completion, or a later one, has been polled: so signal one now and then.
  std::uint32_t send_capacity = 256;
  std::uint32_t receive_capacity = 256;
  /// The longest scatter-gather list, up to 32; and the most bytes in an inline request, up to
  /// 1024.
  std::uint32_t max_buffers = 16;
  std::uint32_t max_inline = 256;
  bool signal_all = false;

  /// Whether it can configure and invalidate mkeys, copy and post raw WQEs; a card must know that
  /// from the start. A layout then has up to `(max_inline + 4) / 16` entries, and one fewer if it
  /// is interleaved. Any queue pair can move bytes through an mkey.
  bool offloads = false;
  /// Once one of its requests has met a signature error, it stops before the next one that is
  /// fenced, in the state `send_queue_drained`. It needs `offloads`.
  bool signature_pipelining = false;

  /// What the peer may ask for at all.
  MemoryAccess remote_access =
      MemoryAccess::remote_write | MemoryAccess::remote_read | MemoryAccess::remote_atomic;

  /// A send that finds no receive waits for one for `rnr_retries` times `rnr_delay`, and then fails
  /// with `rnr_retries_exceeded`. As in verbs, 7 means for ever. On a card the delay is the
  /// one in the receiver's options.
  std::uint8_t rnr_retries = 7;
  std::chrono::microseconds rnr_delay = std::chrono::milliseconds(1);
  /// A request waits this long for a peer that is not connected to this queue pair, or is in error,
  /// and then fails with `retries_exceeded`. In software it does so at once if the peer is gone,
  /// and waits for one that is merely busy or stopped, once it has reached it. A card tries 8 times
  /// in up to twice this long, so a lost packet costs an eighth.
  std::chrono::milliseconds retry_timeout = std::chrono::seconds(4);
};
static_assert(std::is_trivially_copyable_v<QueuePairOptions>);

/// What plain verbs programs tell each other. On a card these are the real values. On shm and tcp,
/// `gid` and `lid` say where the worker is, and `number` and `psn` are the secret.
struct QueuePairParameters {
  std::array<std::byte, 16> gid{};
  std::uint16_t lid = 0;
  /// In bytes; the smaller of the two sides' is used. Zero stands for the same as this side's.
  std::uint16_t mtu = 0;
  /// These two have 24 bits each.
  std::uint32_t number = 0;
  std::uint32_t psn = 0;
  /// How many reads and atomics it serves at a time (`max_dest_rd_atomic`). Zero stands for one.
  std::uint32_t read_depth = 0;

  bool operator==(const QueuePairParameters&) const = default;
};
static_assert(std::has_unique_object_representations_v<QueuePairParameters>);

enum class QueuePairState : std::uint8_t {
  init,                ///< Not connected. Receives may be posted.
  ready_to_send,       ///< Connected.
  error,               ///< Every request completes as `flushed`, until `reset`.
  send_queue_drained,  ///< `SQD`: it serves its peer, and its own requests wait for `resume`.
};

std::string_view to_string(QueuePairState state) noexcept;
std::ostream& operator<<(std::ostream& out, QueuePairState state);

/// A reliable connected queue pair, with the semantics of verbs: requests run and complete in
/// order, and the first failure puts it into error. Use it on its worker's thread.
///
/// It is one of a card's if the context has the transport `verbs`, and otherwise runs in software
/// over shm or tcp. Its peer must be of the same kind.
///
/// Destroying it drops its posted requests and unpolled completions, fails the awaited ones as
/// `flushed` and invalidates the windows that it bound. Nothing touches their buffers afterwards.
/// Stopping the worker puts it into error.
class QueuePair {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  QueuePair() = default;

  /// Throws `invalid_argument`, naming the option, if one is out of range or another worker's.
  explicit QueuePair(ProtectionDomain& domain, const QueuePairOptions& options = {});

  [[nodiscard]] std::uint32_t number() const;
  [[nodiscard]] QueuePairState state() const;

  /// A sentence on why it is in error, or nothing if it is not.
  [[nodiscard]] std::string error_reason() const;

  /// The transport of its requests, once it has reached its peer.
  [[nodiscard]] std::optional<Transport> transport() const;

  /// \name Connecting
  /// Each side connects to the other, in the state `init`, so each must be able to reach the
  /// other's worker. Once requests have flowed, connecting again takes a `reset` on both sides.
  /// \{

  /// Names this queue pair, also after a `reset`, until the worker is stopped. After a restart,
  /// `reset` it and ask again.
  [[nodiscard]] Descriptor descriptor();

  /// The same in raw form. Asking for it lets peers in on 48 bits instead of a descriptor's secret.
  [[nodiscard]] QueuePairParameters parameters();

  /// As in verbs, these return at once, and the peer may connect before or after. If it cannot be
  /// reached, the first request fails with `retries_exceeded`.
  void connect(const Descriptor& peer);
  void connect(const QueuePairParameters& peer);

  /// Trades descriptors with a listener that accepts with a queue pair, and connects to that.
  /// Here and in `accept`, the queue pair may be moved meanwhile, and destroying it fails the task.
  Task<> connect(const SocketAddress& listener, const ConnectOptions& options = {});
  Task<> connect(std::string_view listener, const ConnectOptions& options = {});

  /// Puts it into error, which flushes its requests.
  void set_error();

  /// Drops its requests and completions as destroying it does, and returns to `init`. Windows stay
  /// bound. A card that cannot do that throws `unsupported`, and the queue pair stays in error.
  void reset();

  /// \}

  /// \name Draining
  /// These throw `invalid_argument` unless it is in the state `send_queue_drained`.
  /// \{

  /// Has the posted requests with this id do nothing, and gives their number. They still complete,
  /// successfully and under their own opcodes.
  std::size_t cancel_posted(std::uint64_t id);

  /// Returns to `ready_to_send`.
  void resume();

  /// \}

  /// \name Requests
  /// Their buffers are in use until they, or a later request of the same queue, complete.
  /// \{

  /// Posts all of the list or none. Throws `queue_full`, or `invalid_argument` if a request exceeds
  /// the options, there is no completion queue for it, or a send finds the state `init`.
  void post(std::span<const WorkRequest> requests);
  void post(const WorkRequest& request) { post({&request, 1}); }
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(const ReceiveWorkRequest& request) { post({&request, 1}); }

  /// These run one request, in order with those that are posted. Its completion goes to no queue:
  /// it is the value, or on a failure its status is thrown. They never find the queue full.
  ///
  /// A request cannot be taken back, so cancelling one puts the queue pair into error. To wait with
  /// a deadline and go on afterwards, post it and await `CompletionQueue::next`.
  ///
  /// When the peer is known to be gone, `receive` fails with `flushed`, and the queue pair goes
  /// into error. Messages that came before that are received first.
  QueuePairExecute execute(const WorkRequest& request) {
    return QueuePairExecute(std::in_place, queue_pair_.share(), request);
  }
  QueuePairReceive receive(BufferList buffers) {
    return QueuePairReceive(std::in_place, queue_pair_.share(), buffers);
  }

  /// \}

 private:
  friend class detail::QpConnector;

  detail::Handle<detail::Qp> queue_pair_;
  detail::Ref<detail::WorkerCore> worker_;
};

}  // namespace verbline
