#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>
#include <verbline/context.hpp>
#include <verbline/counters.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/endpoint.hpp>
#include <verbline/faults.hpp>
#include <verbline/grant.hpp>
#include <verbline/listener.hpp>
#include <verbline/metrics.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/tag.hpp>
#include <verbline/task.hpp>
#include <verbline/verbs_counters.hpp>
#include <verbline/work_request.hpp>
#include <verbline/worker_state.hpp>

namespace verbline {

class Mkey;

namespace detail {
class ThreadCore;
class WorkerCore;
}  // namespace detail

/// Settings of a `Worker`.
struct WorkerOptions {
  /// The maximum memory for unread messages, stream bytes and notices, from all peers together.
  /// Beyond this limit, a message stays with its sender until it is received. At least 64 KiB.
  std::size_t unmatched_budget = std::size_t{64} << 20U;
  /// How long `run` polls without finding work before it sleeps. The worker shortens this time when
  /// polling does not help, for example when the peer needs the same core.
  std::chrono::nanoseconds spin = std::chrono::microseconds(100);
  /// How long a host may be silent before its connections fail. At least 2 s.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(10);
  /// How long a client may take to answer each message of its handshake. Time for which this worker
  /// is busy does not count.
  std::chrono::milliseconds handshake_timeout = std::chrono::seconds(10);
  /// Whether the worker begins in the state `running`. Otherwise it begins in the state `idle`.
  bool start_running = true;
  /// Whether the worker may start a progress thread, which serves peers while the program does not
  /// poll. The thread starts with the first grant or the first endpoint over TCP, or when the first
  /// software queue pair is connected or asked for its descriptor or parameters. Without the
  /// thread, peers wait until the worker makes progress.
  bool agent = true;
  /// Faults to inject, for testing. By default, none.
  FaultPlan faults{};
  /// The TCP port for peers that connect with a descriptor (`VERBLINE_TCP_PORT`). By default, or
  /// with 0, a free port. The workers of one process may have the same port, and their listeners
  /// may listen on it too. If another process has the port, making a descriptor throws.
  std::optional<std::uint16_t> port{};
  /// The addresses that descriptors give to other hosts in place of this host's own, for a NAT or a
  /// published container port (`VERBLINE_ADVERTISE`). It lists up to 8 names or addresses, as in
  /// "node7.example.com:30007,10.0.0.7". Without a port, the worker's port is meant. It is copied.
  std::string_view advertise{};
};
static_assert(std::is_trivially_copyable_v<WorkerOptions>);

/// For `Worker::connect` and `QueuePair::connect`.
struct ConnectOptions {
  /// Restricts this connection to some of the context's transports. Empty means all of them.
  Transports transports{};
  /// The listener's key, if it has one. It is copied.
  std::string_view key{};
  /// For a `ucx://` address, which takes none of the other options.
  UcxOptions ucx{};
  /// Up to `max_private_data` bytes for the peer's program, which are copied and sent encrypted.
  /// See `ConnectionRequest::private_data` and `Endpoint::private_data`.
  Bytes private_data{};
};
static_assert(std::is_trivially_copyable_v<ConnectOptions>);

/// Which threads may use a worker.
enum class ThreadMode : std::uint8_t {
  serialized,  ///< Any thread, but one at a time.
};

/// Moves messages and runs tasks. A worker, with its endpoints, grants, listeners and tasks,
/// belongs to one thread at a time; only `signal` and `post` are safe from any thread. To scale,
/// use one worker for each core. A forked child must create its own workers, and may only destroy
/// the workers that it inherits.
///
/// Tasks run only when the worker makes progress, through `run`, `polling` or `progress`. Once the
/// progress thread has started, data also moves between those calls; see `WorkerOptions::agent`.
///
/// Destroying a worker aborts its connections, revokes its grants and fails every pending operation
/// with `closed`. The tasks that awaited those operations run inside the destructor.
class Worker {
 public:
  /// The worker opens no listening port until it is asked for an address, a grant or a listener.
  explicit Worker(const Context& context, const WorkerOptions& options = {});
  Worker(Worker&& other) noexcept;
  Worker& operator=(Worker&& other) noexcept;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  [[nodiscard]] const Context& context() const noexcept { return context_; }

  /// \name Lifecycle
  /// \{

  [[nodiscard]] WorkerState state() const;

  /// Calls `callback` for each later change of state, in order, on the worker's thread. The
  /// callback may call `start` and `stop`, but must not make progress or destroy the worker. If it
  /// throws, the worker stops, and `run` or `progress` rethrows the exception once the worker is
  /// idle. `callback` replaces any earlier callback, and an empty function removes it.
  void on_state_change(std::function<void(WorkerState previous, WorkerState next)> callback);

  /// Takes an idle worker to `starting`, and progress then takes it to `running`. In any other
  /// state this throws `invalid_argument`.
  void start();

  /// Like `start()`, but the worker stays in `starting` until `setup` has ended. If `setup` fails,
  /// the worker stops as it does when the state callback throws. `stop` cancels `setup`.
  void start(Task<> setup);

  /// Takes the worker to `stopping`. Connections are aborted, grants are revoked, listeners are
  /// closed and queue pairs enter the error state. Each operation in flight fails once, with
  /// `closed` or, on a queue pair, as `flushed`. Progress then runs the tasks that awaited those
  /// operations, and takes the worker to `idle`. Until the next `start`, new operations fail with
  /// `closed`. Descriptors from before the stop never work again. If the worker is already stopping
  /// or idle, nothing happens.
  void stop();

  /// Waits until the worker is in that state, or has entered it since the wait began. Fails with
  /// `closed` if the worker is destroyed.
  Task<> until_state(WorkerState state);

  /// \}

  /// \name Connections
  /// \{

  /// A descriptor with which any process can connect to this worker and send it messages.
  [[nodiscard]] Descriptor address();

  /// Listens on a socket address; port 0 picks a free port. Resolving a host name blocks the
  /// thread, and so does the process's first use of a key, for about a tenth of a second.
  [[nodiscard]] Listener listen(const SocketAddress& address, const ListenOptions& options = {});
  [[nodiscard]] Listener listen(std::string_view address, const ListenOptions& options = {});

  /// Connects to the worker that the descriptor names, or that owns the grant that it names. That
  /// may be this worker. The other worker must make progress, or have a progress thread. Fails with
  /// `unreachable` if that worker is gone, and with `access_denied` if the grant is revoked. The
  /// arguments are copied. Throws `invalid_argument` for any other kind of descriptor, and if
  /// `options` has a `key`.
  Task<Endpoint> connect(const Descriptor& descriptor, const ConnectOptions& options = {});

  /// Connects to a listener, and waits until the listener accepts or rejects. The connection moves
  /// to shared memory if both sides can use it. The arguments are copied.
  Task<Endpoint> connect(const SocketAddress& address, const ConnectOptions& options = {});
  Task<Endpoint> connect(std::string_view address, const ConnectOptions& options = {});

  /// Waits for the oldest peer that connected by descriptor and has not been accepted yet. Such
  /// peers are served whether or not `accept` is called. Cancelling consumes no peer.
  ///
  /// A peer that has already disconnected is returned too, with all its unread data. Of the
  /// disconnected peers without unread data, only the most recent keep their address, transport and
  /// counters. If a million more peers have connected since such a peer disconnected, `accept`
  /// fails once with `rejected` instead of returning that peer.
  Task<Endpoint> accept();

  /// Accepts a request on this worker, whichever worker's listener it came to. So one listener can
  /// feed a worker on each core. Otherwise these are as `ConnectionRequest::accept`. A request from
  /// a UCX peer cannot change workers, and fails with `unsupported` if it would have to.
  Task<Endpoint> accept(ConnectionRequest request, Bytes private_data = {});
  Task<> accept(ConnectionRequest request, QueuePair& queue_pair, Bytes private_data = {});

  /// Returns an endpoint that refers to the connection `id` without owning it. If the connection
  /// has ended, operations on the endpoint fail, except for receives of messages that are still
  /// unread.
  [[nodiscard]] Endpoint endpoint(PeerId id);

  /// Flushes every open endpoint; see `Endpoint::flush`. It waits for all the flushes, and then
  /// throws the first failure, if any.
  Task<> flush();

  /// \}

  /// \name Messages
  /// \{

  /// Receives the oldest message whose tag equals `tag` in the bits of `mask`, from any peer. If
  /// several receives match a message, the receive that started first gets it.
  ///
  /// `buffer` must outlive the operation. A message longer than `buffer` is consumed, leaves the
  /// buffer unchanged, and fails the receive with `truncated`. Cancelling consumes nothing: a
  /// message that was arriving goes whole to the next receive, and this buffer's contents are
  /// unspecified.
  ///
  /// If the sender of the matched message stalls for half a second, another peer's message may
  /// complete the receive instead. The buffer's contents beyond that message are then unspecified.
  TagReceive tag_recv(Tag tag, TagMask mask, MutableBytes buffer) {
    return TagReceive(std::in_place, tables_, detail::Ref<detail::Connection>(), tag, mask, buffer);
  }
  TagReceive tag_recv(Tag tag, MutableBytes buffer) {
    return tag_recv(tag, TagMask::exact, buffer);
  }

  /// Scatters one message over the buffers, in order. The list must outlive the operation too.
  TagReceive tag_recv(Tag tag, TagMask mask, std::span<const MutableBytes> buffers) {
    return TagReceive(std::in_place, tables_, detail::Ref<detail::Connection>(), tag, mask,
                      buffers);
  }
  TagReceive tag_recv(Tag tag, std::span<const MutableBytes> buffers) {
    return tag_recv(tag, TagMask::exact, buffers);
  }

  /// Waits for a message that `tag_recv` with the same tag and mask would get, and describes the
  /// message without consuming it. `endpoint(info.sender).tag_recv(info.tag, buffer)` then gets
  /// that message, unless another receive takes it first or its sender cancels it. A tagged message
  /// from a UCX peer has no sender id, so receive it with `Worker::tag_recv`.
  TagProbe tag_probe(Tag tag, TagMask mask = TagMask::exact) {
    return TagProbe(std::in_place, tables_, detail::Ref<detail::Connection>(), tag, mask);
  }

  /// Like `tag_probe`, but it does not wait, and does not make the worker progress.
  [[nodiscard]] std::optional<TagInfo> try_tag_probe(Tag tag, TagMask mask = TagMask::exact) const;

  /// Drops the unread messages that `tag_recv` with this tag and mask would get, frees their part
  /// of the budget, and returns their number. Their sends succeed, and a long message is not
  /// transferred. It does not make the worker progress, and does not affect later messages.
  std::size_t tag_discard(Tag tag, TagMask mask = TagMask::exact);

  /// Waits for the oldest active message with this id, from any peer. Until they are received,
  /// active messages count against `WorkerOptions::unmatched_budget`. Cancelling consumes no
  /// message.
  AmReceive am_recv(AmId id) { return AmReceive(std::in_place, tables_, id); }

  /// Receives an active message with any id. Receives that wait for the message's own id have
  /// priority.
  AmReceive am_recv() { return AmReceive(std::in_place, tables_, std::nullopt); }

  /// \}

  /// \name Memory
  /// \{

  /// Grants `access` to all of `region`, or to the range in `options`. Throws `invalid_argument` if
  /// the range lies outside the region, if the region does not allow the rights, or if the rights
  /// include `atomic` and the range does not start at a multiple of 8.
  [[nodiscard]] Grant grant(const Region& region, Access access, const GrantOptions& options = {});

  /// Grants `access` to all of up to `max_grant_regions` regions. Holders see the regions one after
  /// the other, so the offset of a region is the sum of the sizes before it. A piece may span
  /// regions. Peers map the memory only if every region is from `Context::allocate`.
  ///
  /// Throws `invalid_argument` if the list or a region is empty, if `options` has a range, if a
  /// region does not allow the rights, or if the rights include `atomic` and a region's address or
  /// offset is not a multiple of 8.
  [[nodiscard]] Grant grant(std::span<const Region> regions, Access access,
                            const GrantOptions& options = {});

  /// The same for regions that are not in one array. No pointer may be null.
  [[nodiscard]] Grant grant(std::span<const Region* const> regions, Access access,
                            const GrantOptions& options = {});

  /// Grants access to the wire bytes of one of this worker's mkeys, up to the mkey's current size.
  /// The mkey must have the matching remote rights. The grant is strict, so holders see only
  /// transformed bytes. If the mkey is reconfigured, the grant uses the new configuration. If the
  /// mkey is destroyed, the grant is revoked.
  [[nodiscard]] Grant grant(const Mkey& mkey, Access access, const GrantOptions& options = {});

  // Destroying the temporary would revoke the grant at once.
  void grant(const Region&& region, Access access, const GrantOptions& options = {}) = delete;
  void grant(const std::vector<Region>&& regions, Access access,
             const GrantOptions& options = {}) = delete;
  void grant(const Mkey&& mkey, Access access, const GrantOptions& options = {}) = delete;

  /// \}

  /// \name UCX peers
  /// `listen` and `connect` also reach UCX peers, given a `ucx://` address. All these functions
  /// throw `unsupported` if UCX is not installed, or was left out of the build.
  /// \{

  /// The worker address to which a UCP program connects. The program's messages then arrive at this
  /// worker. To use a stream, also connect from this side.
  [[nodiscard]] UcxAddress ucx_address();

  /// Connects to a UCP worker, which must make progress meanwhile. The arguments are copied.
  Task<Endpoint> connect(const UcxAddress& address, const UcxOptions& options = {});

  /// Opens `region` to the puts, gets and atomics of UCX peers. This access cannot be revoked, so
  /// the worker takes ownership of the region, and destroys the region when the worker stops.
  [[nodiscard]] UcxKey export_to_ucx(Region region);

  /// \}

  /// \name Queue pairs
  /// \{

  /// Waits for the oldest event of this worker's queue pairs and their queues. Cancelling consumes
  /// no event. Beyond 1,024 unread events, duplicates are merged, and the events of destroyed
  /// objects are dropped.
  Task<AsyncEvent> next_event();

  /// Like `next_event`, but it does not wait, and does not make the worker progress.
  std::optional<AsyncEvent> try_next_event();

  /// \}

  /// \name Progress
  /// A task must not call `run`, `polling`, `progress`, `arm` or `wait` on its own worker. Such a
  /// call throws `invalid_argument`.
  /// \{

  /// Makes progress until `operation` has ended, and returns its value or throws its failure. When
  /// there is no work, the thread spins briefly and then sleeps.
  template <Operation A>
  typename A::Value run(A operation) {
    return drive(operation, Idle::sleep);
  }

  /// Runs the operation that `function` returns. `function` is typically a coroutine lambda.
  template <OperationMaker F>
  auto run(F function) {
    return run(function());
  }

  /// Like `run`, but it never sleeps. For a thread that has a core to itself.
  template <Operation A>
  typename A::Value polling(A operation) {
    return drive(operation, Idle::spin);
  }
  template <OperationMaker F>
  auto polling(F function) {
    return polling(function());
  }

  /// Does what can be done without waiting: moves data, fires timers and resumes tasks. Returns
  /// zero if there was nothing to do.
  std::size_t progress();

  /// Prepares to sleep on `event_fd`. If this returns false, there is work: call `progress` and arm
  /// again. If it returns true, the fd becomes readable as soon as there is work.
  [[nodiscard]] bool arm();

  /// Arms the worker, and blocks until there may be work, `signal` is called or `limit` passes.
  /// Returns false if `limit` passed. Call `progress` next.
  bool wait(std::optional<std::chrono::nanoseconds> limit = std::nullopt);

  /// A file descriptor for `poll` or `epoll`, level- or edge-triggered. Never read or close it.
  [[nodiscard]] int event_fd() const;

  /// Ends the present `wait`, or the next, and makes the event fd readable. Safe from any thread,
  /// and from a signal handler.
  void signal() noexcept;

  /// Queues `function` to be called on the worker's thread during progress, in the order of
  /// posting. Safe from any thread. `run` or `progress` rethrows any exception from `function`.
  void post(std::function<void()> function);

  /// \}

  /// \name Introspection
  /// \{

  [[nodiscard]] ThreadMode thread_mode() const noexcept { return ThreadMode::serialized; }

  /// The memory that unread messages, stream bytes and notices use now, including the records of
  /// disconnected peers that sent them. Data from UCX peers is not counted.
  [[nodiscard]] std::size_t unmatched_bytes() const;

  /// The worker's statistics, which `stop` does not reset. The call takes time in proportion to the
  /// number of connections.
  [[nodiscard]] WorkerCounters counters() const;

  /// The counters of the worker, of each open connection and of each open grant, and the use of the
  /// budget. See `to_prometheus`.
  [[nodiscard]] WorkerMetrics metrics() const;

  /// Describes the transports, thresholds, endpoints and counters, by default on standard error.
  void print_info() const;
  void print_info(std::ostream& out) const;

  /// All counters are zero if the worker uses no RDMA device.
  [[nodiscard]] VerbsCounters verbs_counters() const;

  /// \}

 private:
  friend class CompletionQueue;
  friend class ProtectionDomain;
  friend class RdmaCmListener;
  friend class Scope;
  friend detail::ThreadCore;
  enum class Idle : std::uint8_t { sleep, spin };

  /// The waiter of the operation that `run` or `polling` drives.
  struct Runner final : detail::Waiter {
    void wake() override { woken = true; }
    detail::Ref<detail::Scheduler> loop;
    bool woken = false;
  };

  template <class A>
  typename A::Value drive(A& awaitable, Idle idle) {
    // The operation may refer to `runner` until it is destroyed, so `runner` is declared first.
    Runner runner;
    A local = std::move(awaitable);
    auto& operation = detail::Internals::operation(local);
    drive(runner, idle, [&] { return detail::Operation::launch(operation, runner); });
    operation.raise_if_failed();
    return operation.take();
  }
  void drive(Runner& runner, Idle idle, const std::function<bool()>& launch);

  [[nodiscard]] detail::WorkerCore& core() const;

  Context context_;
  detail::Ref<detail::WorkerCore> core_;
  detail::Ref<detail::WorkerTables> tables_;
};

}  // namespace verbline
