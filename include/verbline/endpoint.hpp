#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <verbline/access.hpp>
#include <verbline/active_message.hpp>
#include <verbline/bytes.hpp>
#include <verbline/counters.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/detail/requests.hpp>
#include <verbline/detail/unless_ended.hpp>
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

static_assert(std::is_trivially_copyable_v<TransferOptions>);

/// A peer's grant, as seen through the endpoint that imported it. Copies are the same import. Use
/// it on that endpoint's thread.
class RemoteMemory {
 public:
  /// An empty handle. Transfers through it fail with `invalid_argument`.
  RemoteMemory() = default;

  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] Access access() const;

  /// Known by the time the first read or write has succeeded.
  [[nodiscard]] AccessPath path() const;

 private:
  friend class Endpoint;

  explicit RemoteMemory(detail::Ref<detail::Import> import) noexcept : import_(std::move(import)) {}

  detail::Ref<detail::Import> import_;
};

/// A connection to one peer. Use it on its worker's thread.
///
/// An endpoint from `connect` or `accept` owns the connection, and destroying it is an `abort`.
/// That also drops the peer's unread messages, unless the connection was closed. One from
/// `Worker::endpoint` only refers to it.
///
/// Buffers, and lists of buffers or pieces, must outlive their operation. Once that has ended, in
/// whatever way, nothing touches them. Any number of operations may be in flight. When the peer
/// dies or aborts they fail with `peer_lost`, and when either side closes, with `closed`.
class Endpoint {
 public:
  /// An empty handle. Its operations fail with `invalid_argument`, and its other functions throw
  /// that; but `is_open` is false, `id` is `none`, and `abort` does nothing.
  Endpoint() = default;
  Endpoint(Endpoint&&) noexcept = default;
  Endpoint& operator=(Endpoint&& other) noexcept;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Sends one message. Messages from one endpoint are matched in the order of their sends.
  ///
  /// A short message is done when it has left this process, and a long one when a receive has taken
  /// it. While the receiver's budget has no room for a short message, its send waits for room or
  /// for a receive, and later messages can still be matched. If the send is cancelled, the receiver
  /// gets the whole message, or nothing, or `aborted`.
  TagSend tag_send(Tag tag, Bytes data) {
    return TagSend(std::in_place, connection_, tag, data, false);
  }

  /// Sends the buffers, joined, as one message.
  TagSend tag_send(Tag tag, std::span<const Bytes> buffers) {
    return TagSend(std::in_place, connection_, tag, buffers, false);
  }

  /// Like `tag_send`, but done only once a receive has matched the message, whatever its length.
  TagSend tag_send_sync(Tag tag, Bytes data) {
    return TagSend(std::in_place, connection_, tag, data, true);
  }
  TagSend tag_send_sync(Tag tag, std::span<const Bytes> buffers) {
    return TagSend(std::in_place, connection_, tag, buffers, true);
  }

  /// Like `Worker::tag_recv`, but for this peer's messages alone. Those that arrived before the
  /// connection ended are still given, and then it fails. With a UCX peer, which does not say
  /// who sent a message, it fails with `unsupported`.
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

  /// Like `Worker::tag_probe`, but for this peer's messages alone.
  TagProbe tag_probe(Tag tag, TagMask mask = TagMask::exact) {
    return TagProbe(std::in_place, detail::Ref<detail::WorkerTables>(), connection_, tag, mask);
  }

  /// Sends an active message to the peer's queue `id`; see `Worker::am_recv`. Those of one endpoint
  /// arrive in the order of their sends. `header` has up to `max_am_header` bytes.
  ///
  /// It waits and is cancelled as `tag_send` is. A short message is done when it has left this
  /// process, and a long one when its payload has been fetched or declined.
  AmSend am_send(AmId id, Bytes header, Bytes payload = {}) {
    return AmSend(std::in_place, connection_, id, header, payload);
  }

  /// Like `Worker::am_recv`, but for this peer's messages alone, and with first claim on them. It
  /// fails as `tag_recv` does, so a wait for a reply ends when the peer is lost.
  AmReceive am_recv(AmId id) { return AmReceive(std::in_place, connection_, id); }

  /// \name Streams
  /// Each direction has one stream of bytes, which keeps no order with messages. Its sends, and its
  /// receives, are served in the order in which they start.
  /// \{

  /// Done when all of `data` has left this process. It waits while the peer has 4 MiB unread, or
  /// its budget is full and it is not receiving.
  ///
  /// Cancelling it before a byte has gone changes nothing, and after the last has it succeed. In
  /// between, that breaks the stream: the peer reads what has gone, and both fail with `aborted`.
  StreamSend stream_send(Bytes data) {
    return StreamSend(std::in_place, connection_, Kind::stream_send, data);
  }

  /// Ends this side's stream after the sends before it. All else goes on, and so does the peer's.
  StreamSend stream_shutdown() {
    return StreamSend(std::in_place, connection_, Kind::stream_shutdown, Bytes());
  }

  /// Waits for at least one byte, and gives how many it has put in `buffer`: zero once the peer has
  /// shut its stream down or closed the connection. Bytes that arrived before the peer was lost are
  /// still given. Cancelling consumes nothing.
  StreamReceiveSome stream_recv_some(MutableBytes buffer) {
    return StreamReceiveSome(std::in_place, connection_, buffer);
  }

  /// Fills `buffer`, or fails with `closed` if the stream ends first. One that fails or is
  /// cancelled consumes nothing, and leaves the buffer's contents unspecified.
  StreamReceive stream_recv_exactly(MutableBytes buffer) {
    return StreamReceive(std::in_place, connection_, buffer);
  }

  /// \}

  /// Opens one of the peer's grants. It returns at once; if the peer refuses the grant, transfers
  /// through it fail with `access_denied`. Throws `invalid_argument` if the descriptor names no
  /// grant, or another worker's.
  [[nodiscard]] RemoteMemory import(const Descriptor& descriptor);

  /// Opens the memory of a UCX peer. Transfers are checked against the key's size on this side
  /// alone, and can have no notice. Throws `invalid_argument` on any other endpoint.
  [[nodiscard]] RemoteMemory import(const UcxKey& key);

  /// Writes `data` at `offset` in the grant. It is done when the bytes are in the peer's memory, so
  /// a message sent after that cannot overtake them. Transfers that are in flight together have no
  /// order.
  ///
  /// A revoked grant, a missing right or a range outside the grant fails with `access_denied`,
  /// changes nothing, and leaves the endpoint usable. A write that is cancelled, or overtaken by
  /// `revoke`, may land in part.
  Transfer write(const RemoteMemory& memory, std::uint64_t offset, Bytes data,
                 TransferOptions options = {}) {
    return transfer(Kind::write, memory, options, &Request::one, Piece{offset, data});
  }

  /// Writes many pieces as one transfer. If one of them is refused, none is written.
  Transfer write(const RemoteMemory& memory, std::span<const Piece> pieces,
                 TransferOptions options = {}) {
    return transfer(Kind::write, memory, options, &Request::sources, pieces);
  }

  /// Fills `buffer` from `offset` in the grant. It is refused as a write is. If it fails part-way,
  /// the buffer's contents are unspecified.
  Transfer read(const RemoteMemory& memory, std::uint64_t offset, MutableBytes buffer,
                TransferOptions options = {}) {
    return transfer(Kind::read, memory, options, &Request::one, Piece{offset, buffer});
  }
  Transfer read(const RemoteMemory& memory, std::span<const MutablePiece> pieces,
                TransferOptions options = {}) {
    return transfer(Kind::read, memory, options, &Request::targets, pieces);
  }

  /// These change the 64-bit word at `offset`, a multiple of 8, and give its old value. They need
  /// the right `atomic`, and are refused as a write is; any other offset is an `invalid_argument`.
  /// They are atomic with those of all other peers and queue pairs, and with the owner's own
  /// through `std::atomic_ref`. One that is cancelled may yet take effect.
  RemoteAtomic fetch_add(const RemoteMemory& memory, std::uint64_t offset, std::uint64_t addend) {
    return RemoteAtomic(std::in_place, connection_, memory.import_, offset, addend, std::nullopt);
  }
  RemoteAtomic compare_swap(const RemoteMemory& memory, std::uint64_t offset,
                            std::uint64_t expected, std::uint64_t desired) {
    return RemoteAtomic(std::in_place, connection_, memory.import_, offset, desired, expected);
  }

  /// Waits until every send and transfer that started earlier has ended, and the peer's worker
  /// holds all their messages and notices. Those operations report their own failures.
  EndpointWait flush() { return EndpointWait(std::in_place, connection_, Kind::flush); }

  /// Refuses new sends and transfers, flushes, and ends the connection. Once it succeeds the peer
  /// holds everything, and this process may exit. Cancelling it is an `abort`. If both
  /// sides close while each has a send that the other does not receive, the sends and the closes
  /// fail with `closed` within two seconds.
  ///
  /// Both this and `flush` also succeed if the peer aborts after it has got everything; but
  /// this fails if the peer had not read every message by then.
  EndpointWait close() { return EndpointWait(std::in_place, connection_, Kind::close); }

  /// Ends the connection at once. Pending operations fail with `closed` here and `peer_lost` there,
  /// and messages that were sent but not flushed may be lost. Unread bytes of the stream are
  /// dropped.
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

  /// The transport that the handshake chose, and a sentence on why, including any faster path that
  /// is off. `transport` throws if this is from `Worker::endpoint`, for a connection long gone.
  [[nodiscard]] Transport transport() const;
  [[nodiscard]] std::string transport_reason() const;

  /// They are still there when the connection has ended.
  [[nodiscard]] EndpointCounters counters() const;

 private:
  friend detail::EndpointFactory;
  using Kind = detail::Request::Kind;
  using Request = detail::AccessRequest;

  Endpoint(detail::Ref<detail::Connection> connection, bool owner) noexcept
      : connection_(std::move(connection)), owner_(owner) {}

  template <class Pieces>
  Transfer transfer(Kind kind, const RemoteMemory& memory, TransferOptions options,
                    Pieces Request::* field, Pieces pieces) {
    Transfer operation(std::in_place, connection_, kind, memory.import_, options);
    detail::Internals::operation(operation).*field = pieces;
    return operation;
  }

  detail::Ref<detail::Connection> connection_;
  bool owner_ = false;
};

/// Cancels `operation` when the connection ends, and fails as the endpoint's own operations then
/// do. It is for a wait that depends on one peer, such as for its notice. If the operation succeeds
/// first, or in the same instant, its value is given.
template <Operation A>
auto while_connected(Endpoint& endpoint, A operation) {
  return Awaitable<detail::UnlessEnded<A, EndpointWait>>(std::in_place, std::move(operation),
                                                         endpoint.until_closed(), endpoint.id());
}

}  // namespace verbline
