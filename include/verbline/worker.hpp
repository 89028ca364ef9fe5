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
#include <verbline/context.hpp>
#include <verbline/counters.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/endpoint.hpp>
#include <verbline/faults.hpp>
#include <verbline/grant.hpp>
#include <verbline/listener.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/tag.hpp>
#include <verbline/task.hpp>
#include <verbline/verbs_counters.hpp>
#include <verbline/work_request.hpp>
#include <verbline/worker_state.hpp>

namespace verbline {

class Mkey;

namespace detail {
class WorkerCore;
}  // namespace detail

/// For making a `Worker`.
struct WorkerOptions {
  /// The most memory that unread messages, streams and notices take, from all peers together.
  /// Past it, a message stays with its sender until it is received. At least 64 KiB.
  std::size_t unmatched_budget = std::size_t{64} << 20U;
  /// How long `run` polls in vain before it sleeps. It polls less where that does not pay, as when
  /// the peer needs the same core.
  std::chrono::nanoseconds spin = std::chrono::microseconds(100);
  /// How long a host may be silent before its connections fail. At least 2 s.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(10);
  /// How long an incoming connection may take over each half of its handshake.
  std::chrono::milliseconds handshake_timeout = std::chrono::seconds(10);
  /// Whether it begins in the state `running`, or `idle`.
  bool start_running = true;
  /// Whether its first grant, or first queue pair in software to be named or connected, starts an
  /// agent: a thread that serves its peers while the program does not poll. Without one, peers wait
  /// for the worker's progress.
  bool agent = true;
  /// For testing. By default, none.
  FaultPlan faults{};
};
static_assert(std::is_trivially_copyable_v<WorkerOptions>);

/// For `Worker::connect` and `QueuePair::connect`.
struct ConnectOptions {
  /// Narrows the context's transports for this connection. Empty means all of them.
  Transports transports{};
  /// The listener's key, if it has one. It is copied.
  std::string_view key{};
  /// For a `ucx://` address, which takes neither of the two above.
  UcxOptions ucx{};
};
static_assert(std::is_trivially_copyable_v<ConnectOptions>);

/// Which threads may use a worker.
enum class ThreadMode : std::uint8_t {
  serialized,  ///< Any thread, but one at a time.
};

/// Moves messages and runs tasks. A worker, with its endpoints, grants, listeners and tasks,
/// belongs to one thread at a time; only `signal` and `post` are safe from any. Programs scale with
/// a worker for each core. A forked child makes its own, and may only destroy those that it
/// inherits.
///
/// Tasks run only when the worker makes progress: through `run`, `polling` or `progress`. Data also
/// moves in between, once there is an agent; see `WorkerOptions::agent`.
///
/// Destroying it aborts its connections, revokes its grants and fails every pending operation with
/// `closed`. The tasks that awaited those run within the destructor.
class Worker {
 public:
  /// Opens no port until it is asked for an address, a grant or a listener.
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

  /// Has `callback` told of each later change, in order, on the worker's thread. It may call
  /// `start` and `stop`, but must not make progress or destroy the worker. If it throws, the worker
  /// stops, and the exception comes out of `run` or `progress` once it is idle. It replaces any
  /// earlier callback, and an empty one removes that.
  void on_state_change(std::function<void(WorkerState previous, WorkerState next)> callback);

  /// Takes an idle worker to `starting`, and progress then takes it to `running`. In any other
  /// state this throws `invalid_argument`.
  void start();

  /// The same, but it is `starting` until `setup` has ended. If that fails, the worker stops as it
  /// does when the callback throws. A `stop` cancels it.
  void start(Task<> setup);

  /// Takes it to `stopping`: connections are aborted, grants revoked, listeners closed and queue
  /// pairs put into error, and each operation in flight fails once, with `closed` or, on a queue
  /// pair, as `flushed`. Progress then runs their tasks and reaches `idle`. Until the next `start`,
  /// new operations fail with `closed`, and descriptors from before never work again. If it is
  /// stopping or idle already, nothing happens.
  void stop();

  /// Waits until the worker is in that state, or has entered it since the wait began. Fails with
  /// `closed` if the worker is destroyed.
  Task<> until_state(WorkerState state);

  /// \}

  /// \name Connections
  /// \{

  /// A descriptor with which any process can connect to this worker and send it messages.
  [[nodiscard]] Descriptor address();

  /// Listens on a socket address; port 0 picks a free one. It blocks while it resolves a name.
  [[nodiscard]] Listener listen(const SocketAddress& address, const ListenOptions& options = {});
  [[nodiscard]] Listener listen(std::string_view address, const ListenOptions& options = {});

  /// Connects to the worker that the descriptor names, or that owns the grant that it names. That
  /// may be this worker. The other side must make progress, or have an agent. Fails with
  /// `unreachable` if it is gone, and with `access_denied` if the grant is revoked. The arguments
  /// are copied. Throws `invalid_argument` for any other kind of descriptor, and for a `key`.
  Task<Endpoint> connect(const Descriptor& descriptor, const ConnectOptions& options = {});

  /// Connects to a listener, and waits until that accepts or rejects. The connection moves to
  /// shared memory if both sides can. The arguments are copied.
  Task<Endpoint> connect(const SocketAddress& address, const ConnectOptions& options = {});
  Task<Endpoint> connect(std::string_view address, const ConnectOptions& options = {});

  /// Gives the oldest peer that connected by descriptor and has not been given yet. Such peers are
  /// served whether or not this is called. A peer that has left again is given too, with
  /// all that it left unread. Of the peers that left nothing, only the latest keep their address,
  /// transport and counters; and if a million more have connected since one left, this fails once
  /// with `rejected` in its place. Cancelling consumes none.
  Task<Endpoint> accept();

  /// Refers to the connection `id` without owning it. If that has ended, operations on the result
  /// fail, except for receiving the messages that it left.
  [[nodiscard]] Endpoint endpoint(PeerId id);

  /// Flushes every endpoint that is open; see `Endpoint::flush`. It waits for all, and then throws
  /// the first failure, if any.
  Task<> flush();

  /// \}

  /// \name Messages
  /// \{

  /// Receives the oldest message whose tag equals `tag` in the bits of `mask`, from any peer. Of
  /// the receives that fit a message, the one that started first gets it.
  ///
  /// `buffer` must outlive the operation. A longer message fails with `truncated`, is consumed and
  /// leaves the buffer alone. Cancelling consumes nothing: a message that was
  /// arriving goes whole to the next receive, and this buffer's contents are unspecified.
  ///
  /// If the sender of the message that it has matched falls silent for half a second, another
  /// peer's message may take the receive over. The bytes beyond that message are then unspecified.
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

  /// Waits until there is a message that such a receive would get, and describes it without
  /// consuming it. `endpoint(info.sender).tag_recv(info.tag, buffer)` then gets that message,
  /// unless another receive was quicker or its sender has cancelled it; for a UCX peer, which has
  /// no id there, receive on the worker.
  TagProbe tag_probe(Tag tag, TagMask mask = TagMask::exact) {
    return TagProbe(std::in_place, tables_, detail::Ref<detail::Connection>(), tag, mask);
  }

  /// The same without waiting. It makes no progress.
  [[nodiscard]] std::optional<TagInfo> try_tag_probe(Tag tag, TagMask mask = TagMask::exact) const;

  /// Gives the oldest active message with this id, from any peer. Until then they count against the
  /// budget. Cancelling consumes none.
  AmReceive am_recv(AmId id) { return AmReceive(std::in_place, tables_, id); }

  /// The same for any id. A message goes to it only if no receive waits for that very id.
  AmReceive am_recv() { return AmReceive(std::in_place, tables_, std::nullopt); }

  /// \}

  /// \name Memory
  /// \{

  /// Grants rights to all of `region`, or to the part that `options` give. Throws
  /// `invalid_argument` if that lies outside the region, the region does not allow the rights, or
  /// they include `atomic` and the range does not start at a multiple of 8.
  [[nodiscard]] Grant grant(const Region& region, Access access, const GrantOptions& options = {});

  /// The same for the wire bytes of one of this worker's mkeys, as far as it reaches now. The mkey
  /// must have the remote rights. The grant is strict, so holders see only transformed bytes. It
  /// follows the mkey when that is reconfigured, and is revoked when that is destroyed.
  [[nodiscard]] Grant grant(const Mkey& mkey, Access access, const GrantOptions& options = {});

  // A temporary would take the grant with it.
  void grant(const Region&& region, Access access, const GrantOptions& options = {}) = delete;
  void grant(const Mkey&& mkey, Access access, const GrantOptions& options = {}) = delete;

  /// \}

  /// \name UCX peers
  /// `listen` and `connect` reach them too, given a `ucx://` address. All of these throw
  /// `unsupported` if UCX is not installed, or was left out of the build.
  /// \{

  /// What a UCP program connects to. Its messages then arrive; for a stream, connect back.
  [[nodiscard]] UcxAddress ucx_address();

  /// Connects to a UCP worker, which must make progress meanwhile. The arguments are copied.
  Task<Endpoint> connect(const UcxAddress& address, const UcxOptions& options = {});

  /// Opens `region` to the puts, gets and atomics of UCX peers. That cannot be revoked, so the
  /// worker takes the region over, and destroys it when it stops.
  [[nodiscard]] UcxKey export_to_ucx(Region region);

  /// \}

  /// \name Queue pairs
  /// \{

  /// Gives the oldest event of this worker's queue pairs and their queues. Cancelling consumes
  /// none. Beyond 1,024 unread events, repeats are merged and those of destroyed sources dropped.
  Task<AsyncEvent> next_event();

  /// The same without waiting. It makes no progress.
  std::optional<AsyncEvent> try_next_event();

  /// \}

  /// \name Progress
  /// A task must call none of `run`, `polling`, `progress`, `arm` and `wait` on its own worker;
  /// they throw `invalid_argument`.
  /// \{

  /// Makes progress until `operation` has ended, and gives its value or throws its failure. With
  /// nothing to do it spins briefly, and then sleeps.
  template <Operation A>
  typename A::Value run(A operation) {
    return drive(operation, Idle::sleep);
  }

  /// The same for what `function` gives, such as a coroutine lambda.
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

  /// Prepares to sleep on `event_fd`. If it returns false there is work, so call `progress` and arm
  /// again. After true, the fd becomes readable as soon as there is any.
  [[nodiscard]] bool arm();

  /// Arms, and blocks until there may be work, `signal` is called or `limit` passes. Returns false
  /// in the last case. Call `progress` next.
  bool wait(std::optional<std::chrono::nanoseconds> limit = std::nullopt);

  /// For `poll` or `epoll`, level- or edge-triggered. Never read or close it.
  [[nodiscard]] int event_fd() const;

  /// Ends the present `wait`, or the next, and makes the event fd readable. Safe from any thread,
  /// and from a signal handler.
  void signal() noexcept;

  /// Has `function` called on the worker's thread during progress, in the order of posting. Safe
  /// from any thread. What it throws comes out of `run` or `progress`.
  void post(std::function<void()> function);

  /// \}

  /// \name Introspection
  /// \{

  [[nodiscard]] ThreadMode thread_mode() const noexcept { return ThreadMode::serialized; }

  /// The memory that unread messages, streams and notices take now, with the records of the
  /// departed peers that left them. Those of UCX peers are not counted.
  [[nodiscard]] std::size_t unmatched_bytes() const;

  /// They outlast a `stop`. It takes time in proportion to the number of connections.
  [[nodiscard]] WorkerCounters counters() const;

  /// Describes the transports, thresholds, endpoints and counters, by default on standard error.
  void print_info() const;
  void print_info(std::ostream& out) const;

  /// All zero without a card.
  [[nodiscard]] VerbsCounters verbs_counters() const;

  /// \}

 private:
  friend class CompletionQueue;
  friend class ProtectionDomain;
  friend class RdmaCmListener;
  friend class Scope;
  enum class Idle : std::uint8_t { sleep, spin };

  /// Waits on behalf of `run`.
  struct Runner final : detail::Waiter {
    void wake() override { woken = true; }
    detail::Ref<detail::Scheduler> loop;
    bool woken = false;
  };

  template <class A>
  typename A::Value drive(A& awaitable, Idle idle) {
    // The operation may refer to the runner until it is destroyed, so it must die first.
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
