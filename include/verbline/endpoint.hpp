#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <verbline/access.hpp>
#include <verbline/active_message.hpp>
#include <verbline/batch.hpp>
#include <verbline/bytes.hpp>
#include <verbline/counters.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/detail/adaptors.hpp>
#include <verbline/detail/requests.hpp>
#include <verbline/detail/unless_ended.hpp>
#include <verbline/lease.hpp>
#include <verbline/tag.hpp>
#include <verbline/task.hpp>
#include <verbline/transport.hpp>
#include <verbline/ucx.hpp>

namespace verbline {

namespace detail {
struct EndpointFactory;
}  // namespace detail

using TagSend = Awaitable<detail::SendRequest>;
using TagReceive = Awaitable<detail::ReceiveRequest>;
using TagProbe = Awaitable<detail::ProbeRequest>;
using StreamSend = Awaitable<detail::StreamSendRequest>;
using StreamReceive = Awaitable<detail::StreamReceiveRequest>;
using StreamReceiveSome = Awaitable<detail::StreamSomeRequest>;
using Transfer = Awaitable<detail::AccessRequest>;
using RemoteAtomic = Awaitable<detail::AtomicRequest>;
using EndpointWait = Awaitable<detail::EndpointRequest>;
using ConfirmCancelled = Awaitable<detail::ConfirmRequest>;
using AmCall = Awaitable<detail::Within<Awaitable<detail::CallRequest>>>;

/// For `Endpoint::call`.
struct CallOptions {
  /// How long to wait for the response.
  std::chrono::nanoseconds timeout = std::chrono::seconds(30);
};
static_assert(std::is_trivially_copyable_v<CallOptions>);

static_assert(std::is_trivially_copyable_v<TransferOptions>);

/// The most bytes of private data that `connect` and `accept` can each carry.
inline constexpr std::size_t max_private_data = 1024;

/// A peer's grant or lease, as returned by `Endpoint::import` or `Endpoint::leased_memory`. Copies
/// refer to the same import. Use it on that endpoint's thread.
class RemoteMemory {
 public:
  /// An empty handle. Transfers through it fail with `invalid_argument`.
  RemoteMemory() = default;

  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] Access access() const;

  /// How transfers reach the memory. It is known once the first read or write has succeeded.
  [[nodiscard]] AccessPath path() const;

 private:
  friend class Endpoint;

  explicit RemoteMemory(detail::Ref<detail::Import> import) noexcept : import_(std::move(import)) {}

  detail::Ref<detail::Import> import_;
};

/// A connection to one peer. Use it on its worker's thread.
///
/// An endpoint from `connect` or `accept` owns the connection, and destroying the endpoint calls
/// `abort`. Destroying it also drops the peer's unread messages, unless the connection was closed.
/// An endpoint from `Worker::endpoint` refers to the connection without owning it.
///
/// Buffers, and lists of buffers or pieces, must outlive their operation. Once the operation has
/// ended, in whatever way, the library does not touch them. Any number of operations may be in
/// flight. They fail with `peer_lost` when the peer dies or aborts, and with `closed` when either
/// side closes.
class Endpoint {
 public:
  /// An empty handle. Its operations fail with `invalid_argument`, and its other functions throw
  /// `invalid_argument`, except that `is_open` is false, `id` is `none`, and `abort` does nothing.
  Endpoint() = default;
  Endpoint(Endpoint&&) noexcept = default;
  Endpoint& operator=(Endpoint&& other) noexcept;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Sends one message. Messages from one endpoint are matched in the order of their sends.
  ///
  /// The send of a short message completes when the message has left this process. The send of a
  /// long message completes when a receive has taken the message. While the receiver's
  /// `WorkerOptions::unmatched_budget` has no room for a short message, the send waits for room or
  /// for a receive, and later messages can still be matched. If the send is cancelled, the receiver
  /// gets the whole message, or nothing, or the error `aborted`.
  TagSend tag_send(Tag tag, Bytes data) {
    return TagSend(std::in_place, connection_, tag, data, false);
  }

  /// Gathers the buffers into one message, and sends it.
  TagSend tag_send(Tag tag, std::span<const Bytes> buffers) {
    return TagSend(std::in_place, connection_, tag, buffers, false);
  }

  /// Like `tag_send`, but completes only when a receive has matched the message, however short.
  TagSend tag_send_sync(Tag tag, Bytes data) {
    return TagSend(std::in_place, connection_, tag, data, true);
  }
  TagSend tag_send_sync(Tag tag, std::span<const Bytes> buffers) {
    return TagSend(std::in_place, connection_, tag, buffers, true);
  }

  /// Like `Worker::tag_recv`, but only for this peer's messages. Messages that arrived before the
  /// connection ended can still be received; after those, the receive fails. With a UCX peer it
  /// fails with `unsupported`, because UCX does not say who sent a message.
  TagReceive tag_recv(Tag tag, MutableBytes buffer) {
    return tag_recv(tag, TagMask::exact, buffer);
  }
  TagReceive tag_recv(Tag tag, TagMask mask, MutableBytes buffer) {
    return TagReceive(std::in_place, detail::Ref<detail::WorkerTables>(), connection_, tag, mask,
                      buffer);
  }
  TagReceive tag_recv(Tag tag, std::span<const MutableBytes> buffers) {
    return tag_recv(tag, TagMask::exact, buffers);
  }
  TagReceive tag_recv(Tag tag, TagMask mask, std::span<const MutableBytes> buffers) {
    return TagReceive(std::in_place, detail::Ref<detail::WorkerTables>(), connection_, tag, mask,
                      buffers);
  }

  /// Like `Worker::tag_probe`, but only for this peer's messages.
  TagProbe tag_probe(Tag tag, TagMask mask = TagMask::exact) {
    return TagProbe(std::in_place, detail::Ref<detail::WorkerTables>(), connection_, tag, mask);
  }

  /// Like `Worker::tag_discard`, but only for this peer's messages. Throws `unsupported` with a UCX
  /// peer.
  std::size_t tag_discard(Tag tag, TagMask mask = TagMask::exact);

  /// Sends an active message to the peer's queue `id`; see `Worker::am_recv`. Active messages from
  /// one endpoint arrive in the order of their sends. `header` has up to `max_am_header` bytes.
  ///
  /// Waiting and cancellation are as for `tag_send`. The send of a short message completes when the
  /// message has left this process, and the send of a long message when its payload has been
  /// fetched or declined.
  AmSend am_send(AmId id, Bytes header, Bytes payload = {}) {
    return AmSend(std::in_place, connection_, id, header, payload);
  }

  /// Like `Worker::am_recv`, but only for this peer's messages, for which it has priority over
  /// `Worker::am_recv`. It fails as `tag_recv` does, so a wait for a reply ends when the peer is
  /// lost.
  AmReceive am_recv(AmId id) { return AmReceive(std::in_place, connection_, id); }

  /// Sends an active message as `am_send` does, and returns the message with which the peer answers
  /// it; see `ActiveMessage::respond`. Any number of calls may be in flight, and the peer may
  /// answer them in any order. A long payload of the response has still to be fetched.
  ///
  /// The call fails with `timed_out` after `CallOptions::timeout`, and with `unsupported` with a
  /// UCX peer. The peer may still get the request of a call that has failed or was cancelled. Its
  /// response is then dropped, and never given to another call or to `am_recv`.
  AmCall call(AmId id, Bytes header, Bytes payload = {}, CallOptions options = {}) {
    return AmCall(std::in_place, detail::Deadline(options.timeout),
                  Awaitable<detail::CallRequest>(std::in_place, connection_, id, header, payload));
  }

  /// \name Streams
  /// Each direction has one byte stream, which is not ordered relative to messages. Stream sends
  /// are served in the order in which they start, and so are stream receives.
  /// \{

  /// Completes when all of `data` has left this process. It waits while the peer has 4 MiB unread,
  /// or while the peer's `WorkerOptions::unmatched_budget` is full and the peer is not receiving.
  ///
  /// Cancelling before the first byte is sent leaves the stream unchanged. After the last byte is
  /// sent, the send succeeds although it is cancelled. Cancelling in between breaks the stream: the
  /// peer reads the bytes that were sent, and then both sides fail with `aborted`.
  StreamSend stream_send(Bytes data) {
    return StreamSend(std::in_place, connection_, Kind::stream_send, data);
  }

  /// Ends this side's stream after the earlier sends. The peer's stream, messages and transfers are
  /// not affected.
  StreamSend stream_shutdown() {
    return StreamSend(std::in_place, connection_, Kind::stream_shutdown, Bytes());
  }

  /// Waits for at least one byte, and returns the number of bytes put in `buffer`. Returns zero
  /// once the peer has shut its stream down or closed the connection. Bytes that arrived before the
  /// peer was lost can still be received. Cancelling consumes nothing.
  StreamReceiveSome stream_recv_some(MutableBytes buffer) {
    return StreamReceiveSome(std::in_place, connection_, buffer);
  }

  /// Fills `buffer`, or fails with `closed` if the stream ends first. A receive that fails or is
  /// cancelled consumes nothing, and leaves the buffer's contents unspecified.
  StreamReceive stream_recv_exactly(MutableBytes buffer) {
    return StreamReceive(std::in_place, connection_, buffer);
  }

  /// \}

  /// Opens one of the peer's grants. It returns at once; if the peer refuses the grant, transfers
  /// through it fail with `access_denied`. Throws `invalid_argument` if the descriptor names no
  /// grant, or another worker's.
  [[nodiscard]] RemoteMemory import(const Descriptor& descriptor);

  /// Opens the memory of a UCX peer. Transfers are checked against the key's size only on this
  /// side, and cannot use `TransferOptions::notify`. Throws `invalid_argument` if the peer is not a
  /// UCX peer.
  [[nodiscard]] RemoteMemory import(const UcxKey& key);

  /// The memory of a lease that the peer has made for this connection. It sends nothing, and the
  /// memory can be used at once, as a grant is. Transfers fail with `access_denied` once the lease
  /// is revoked, or if it was made for another connection. Throws `invalid_argument` if the key
  /// names no lease, or another worker's.
  [[nodiscard]] RemoteMemory leased_memory(const LeaseKey& key);

  /// Writes `data` at `offset` in the grant. The write completes when the bytes are in the peer's
  /// memory, so a message sent after that cannot overtake them. Transfers that are in flight
  /// together are not ordered.
  ///
  /// With a revoked grant, a missing right or a range outside the grant, the write fails with
  /// `access_denied`, changes nothing, and leaves the endpoint usable. A write that is cancelled,
  /// or whose grant is revoked while it is in flight, may be partly applied; see
  /// `confirm_cancelled`.
  Transfer write(const RemoteMemory& memory, std::uint64_t offset, Bytes data,
                 TransferOptions options = {}) {
    return transfer(Kind::write, memory, options, &Request::one, Piece{offset, data});
  }

  /// Writes many pieces as one transfer. If any piece is refused, no piece is written.
  Transfer write(const RemoteMemory& memory, std::span<const Piece> pieces,
                 TransferOptions options = {}) {
    return transfer(Kind::write, memory, options, &Request::many, pieces);
  }
  Transfer write(const RemoteMemory& memory, BatchSelection pieces, TransferOptions options = {}) {
    return transfer(Kind::write, memory, options, &Request::many, detail::Internals::of(pieces));
  }

  /// Fills `buffer` from `offset` in the grant. A read is refused for the same reasons as a write.
  /// If it fails part-way, the buffer's contents are unspecified.
  Transfer read(const RemoteMemory& memory, std::uint64_t offset, MutableBytes buffer,
                TransferOptions options = {}) {
    return transfer(Kind::read, memory, options, &Request::one, Piece{offset, buffer});
  }
  Transfer read(const RemoteMemory& memory, std::span<const MutablePiece> pieces,
                TransferOptions options = {}) {
    return transfer(Kind::read, memory, options, &Request::many, pieces);
  }
  Transfer read(const RemoteMemory& memory, BatchSelection pieces, TransferOptions options = {}) {
    return transfer(Kind::read, memory, options, &Request::many, detail::Internals::of(pieces));
  }

  /// Atomically change the 64-bit word at `offset`, and return its old value. `offset` must be a
  /// multiple of 8, or the operation fails with `invalid_argument`. They need `Access::atomic`, and
  /// are refused for the same reasons as a write. They are atomic with respect to the atomics of
  /// all other peers and queue pairs, and to the owner's use of `std::atomic_ref`. A cancelled
  /// atomic may still take effect.
  RemoteAtomic fetch_add(const RemoteMemory& memory, std::uint64_t offset, std::uint64_t addend) {
    return RemoteAtomic(std::in_place, connection_, memory.import_, offset, addend, std::nullopt);
  }
  RemoteAtomic compare_swap(const RemoteMemory& memory, std::uint64_t offset,
                            std::uint64_t expected, std::uint64_t desired) {
    return RemoteAtomic(std::in_place, connection_, memory.import_, offset, desired, expected);
  }

  /// Waits until the writes and atomics that have been cancelled so far can change nothing more in
  /// the peer's memory, and can deliver no more notices. Each may have been applied in part, in
  /// whole or not at all. The connection stays usable.
  ///
  /// It waits for the peer only if cancelled requests are still on their way to it. It fails if the
  /// connection ends, because this side then cannot know.
  ConfirmCancelled confirm_cancelled() { return ConfirmCancelled(std::in_place, connection_); }

  /// Waits until every send and transfer that started earlier has ended, and the peer's worker
  /// holds all their messages and notices. Those operations report their own failures.
  EndpointWait flush() { return EndpointWait(std::in_place, connection_, Kind::flush); }

  /// Refuses new sends and transfers, flushes, and ends the connection. Once the close succeeds,
  /// the peer has all the data, and this process may exit. Cancelling the close calls `abort`. If
  /// both sides close while each has a send that the other does not receive, the sends and the
  /// closes fail with `closed` within two seconds.
  ///
  /// `close` and `flush` also succeed if the peer aborts after all the data has reached it, except
  /// that `close` fails if the peer had not read every message by then.
  EndpointWait close() { return EndpointWait(std::in_place, connection_, Kind::close); }

  /// Ends the connection at once. Pending operations fail with `closed` on this side and with
  /// `peer_lost` on the peer's side. Messages that were sent but not flushed may be lost. Unread
  /// bytes of the stream are dropped.
  void abort() noexcept;

  /// Waits for the connection to end. It succeeds if either side closed it gracefully.
  EndpointWait until_closed() {
    return EndpointWait(std::in_place, connection_, Kind::until_closed);
  }

  /// False once either side has begun to close, or the peer is known to be lost.
  [[nodiscard]] bool is_open() const noexcept;

  [[nodiscard]] PeerId id() const noexcept;

  /// The peer as error messages name it, such as "peer 3 (127.0.0.1:7000, tcp)".
  [[nodiscard]] std::string name() const;

  /// The transport that the handshake chose, and a sentence that explains the choice and names any
  /// faster path that is unavailable. `transport` throws if this endpoint came from
  /// `Worker::endpoint` and the worker no longer has a record of the connection.
  [[nodiscard]] Transport transport() const;
  [[nodiscard]] std::string transport_reason() const;

  /// Whether the connection's data is encrypted; see `Encryption`. It throws as `transport` does.
  [[nodiscard]] bool is_encrypted() const;

  /// The private data of the peer's `connect` or `accept`. It is valid as long as this endpoint.
  [[nodiscard]] Bytes private_data() const;

  /// The connection's statistics. They remain available after the connection has ended.
  [[nodiscard]] EndpointCounters counters() const;

 private:
  friend detail::EndpointFactory;
  friend class Grant;
  using Kind = detail::Request::Kind;
  using Request = detail::AccessRequest;

  Endpoint(detail::Ref<detail::Connection> connection, bool owner) noexcept
      : connection_(std::move(connection)), owner_(owner) {}

  template <class Field, class Pieces>
  Transfer transfer(Kind kind, const RemoteMemory& memory, TransferOptions options,
                    Field Request::* field, Pieces pieces) {
    Transfer operation(std::in_place, connection_, kind, memory.import_, options);
    detail::Internals::operation(operation).*field = pieces;
    return operation;
  }

  detail::Ref<detail::Connection> connection_;
  bool owner_ = false;
};

/// Cancels `operation` when the connection ends, and then fails with the same error as the
/// endpoint's own operations. Use it for a wait that depends on one peer, such as a wait for that
/// peer's notice. If `operation` succeeds first, or at the same instant, its value is returned.
template <Operation A>
auto while_connected(Endpoint& endpoint, A operation) {
  return Awaitable<detail::UnlessEnded<A, EndpointWait>>(std::in_place, std::move(operation),
                                                         endpoint.until_closed(), endpoint.id());
}

}  // namespace verbline
