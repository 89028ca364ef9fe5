#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <verbline/active_message.hpp>
#include <verbline/counters.hpp>
#include <verbline/detail/requests.hpp>

#include "connect/session.hpp"
#include "endpoint/am/am_queues.hpp"
#include "endpoint/flow/rx_credits.hpp"
#include "endpoint/flow/tx_credits.hpp"
#include "endpoint/message/message_receiver.hpp"
#include "endpoint/message/message_sender.hpp"
#include "endpoint/rendezvous/rndv_sender.hpp"
#include "endpoint/rma/rma_initiator.hpp"
#include "endpoint/rma/rma_target.hpp"
#include "endpoint/stream/stream_receiver.hpp"
#include "endpoint/stream/stream_sender.hpp"
#include "transport/link_driver.hpp"
#include "util/copy.hpp"

namespace verbline::detail {

/// One endpoint's connection: hands frames to its halves, keeps its requests in order for
/// `flush` and `close`, and ends it.
///
/// Each side sends one `fin` frame, with the count of what it has received. A side that closes
/// gracefully reads on until it has the other's, which that sends as soon as it has read this
/// one's. What arrived in between is confirmed by a `fin_ack`.
class Connection final : public Counted, public LinkDriver, public Hook<WorkerTables> {
 public:
  Connection(WorkerTables& tables, PeerId id, EstablishedLink established_link,
             const Session& session);

  /// Stands for a connection that has ended and been forgotten.
  Connection(WorkerTables& tables, PeerId id);

  [[nodiscard]] PeerId id() const noexcept { return id_; }
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] const std::string& reason() const noexcept { return reason_; }
  [[nodiscard]] const Session& session() const noexcept { return session_; }

  [[nodiscard]] bool is_open() const noexcept { return state_ == State::open; }
  [[nodiscard]] bool has_ended() const noexcept { return state_ == State::ended; }

  /// Whether its link plays the peer's part, for one that speaks UCP.
  [[nodiscard]] bool is_foreign() const noexcept { return traits().transport == Transport::ucx; }

  /// Whether it carries the messages whose senders UCX does not name.
  [[nodiscard]] bool is_anonymous() const noexcept { return id_ == PeerId::none; }

  [[nodiscard]] bool is_tombstone() const noexcept { return session_.peer_worker_id == 0; }

  /// Why it has ended, or is closing.
  [[nodiscard]] Error cause() const;

  /// `cause` as the failure of an operation, which is named as in "write to".
  [[nodiscard]] Error describe(std::string_view operation, const Error& cause) const;

  [[nodiscard]] EndpointCounters counters() const noexcept;

  void abort(std::string_view why) noexcept;

  /// Aborts it, and drops its unread messages unless the peer may have closed it successfully.
  void disown() noexcept override;

  /// Has a stand-in end as a connection does that its peer has closed, or that was lost.
  void set_tombstone_cause(bool was_closed);

  /// Whether the peer closed it, and its stream ended properly.
  [[nodiscard]] bool was_closed_by_peer() const noexcept {
    return peer_fin_ && peer_fin_->graceful && stream_in_.has_ended();
  }

  /// Whether the peer has sent nothing for half a second, although frames are due.
  [[nodiscard]] bool is_stalled() const noexcept { return silent_ticks_ >= ticks_to_stall; }

  /// What to enter before calling anything else here, but for what never changes. It is null once
  /// the connection has left its hub.
  [[nodiscard]] WorkerLock* worker_lock() const noexcept { return worker_lock_; }

  /// The program is getting a share in it.
  void mark_public() noexcept { exposed_ = true; }
  [[nodiscard]] bool is_private() const noexcept override { return !exposed_; }

  /// The hub is going. The connection has ended.
  void detach() noexcept;

  // For the hub and the halves

  [[nodiscard]] bool has_tables() const noexcept { return tables_ != nullptr; }
  [[nodiscard]] WorkerTables* find_tables() const noexcept { return tables_; }
  [[nodiscard]] WorkerTables& tables() const noexcept { return *tables_; }
  [[nodiscard]] const BulkPaths& bulk_paths() const noexcept { return bulk_paths_; }
  RxCredits& rx(CreditKind kind) noexcept { return rx_[static_cast<std::size_t>(kind)]; }
  TxCredits& tx(CreditKind kind) noexcept { return tx_[static_cast<std::size_t>(kind)]; }
  MessageSender& sender() noexcept { return sender_; }
  RndvSender& rndv_sender() noexcept { return rndv_sender_; }
  MessageReceiver& receiver() noexcept { return receiver_; }
  StreamSender& stream_out() noexcept { return stream_out_; }
  StreamReceiver& stream_in() noexcept { return stream_in_; }
  RmaInitiator& rma_initiator() noexcept { return rma_initiator_; }
  RmaTarget& rma_target() noexcept { return rma_target_; }

  /// The receives and the probes that wait for this peer alone.
  List<TagRequest, InOrder>& source_receives() noexcept { return source_receives_; }
  List<TagRequest, InOrder>& source_probes() noexcept { return source_probes_; }
  EpAmQueues& am_queues() noexcept { return am_queues_; }

  /// Whether a message may go straight into the link.
  [[nodiscard]] bool sends_at_once() const noexcept { return sends_at_once_; }

  /// Takes on a send or a transfer, or fails it and returns false.
  bool enlist(Request& request);

  /// Fails a request that has not been enlisted.
  void refuse(Request& request, const Error& cause) const;

  void start(EndpointRequest& request);
  void cancel(Request& request, Errc why);
  void finish(Request& request) noexcept;
  void finish_when_flushed(Request& request) noexcept;
  void fail(Request& request, const Error& cause);

  /// Something that a `flush` or a `close` may be waiting for has ended.
  void review_barriers() noexcept;

  /// A frame that `flush` has to confirm has gone, or has come in full: a whole message, or
  /// another.
  void note_message_sent(std::size_t size) noexcept {
    tx(CreditKind::messages).spend(eager_cost(size));
    ++sent_;
    counts_.bytes_sent += size;
  }
  void note_message_unsent(std::size_t size) noexcept {
    tx(CreditKind::messages).take_back(eager_cost(size));
    --sent_;
    counts_.bytes_sent -= size;
  }
  void note_message_received(std::size_t size) noexcept {
    ++received_;
    counts_.bytes_received += size;
  }
  void note_sent() noexcept {
    ++sent_;
    ++others_sent_;
  }
  void note_received() noexcept {
    ++received_;
    ++others_received_;
  }

  /// For all that the functions above do not count.
  EndpointCounters& counts() noexcept { return counts_; }
  void count_moved(AccessPath path, std::uint64_t bytes) noexcept;

  [[nodiscard]] bool admits_message(std::size_t cost) noexcept {
    return session_.peer_may_send && rx(CreditKind::messages).covers(cost);
  }

  /// Gives `receive` the next frame, if that is a whole message that it fits. The peer is one that
  /// may send messages.
  bool take_message(ReceiveRequest& receive) {
    const FramePattern pattern{.type = static_cast<std::uint8_t>(FrameType::eager),
                               .word = receive.filter.tag,
                               .mask = static_cast<std::uint64_t>(receive.filter.mask)};
    const Taken taken = take_frame(pattern, receive.data.one);
    if (taken.size == Taken::nothing) {
      return false;
    }
    static_assert(offsetof(TagInfo, tag) == 0 && offsetof(TagInfo, length) == sizeof(Tag));
    store_pair(&receive.info, taken.word, taken.size);
    receive.info.sender = id_;
    return true;
  }

  /// `Link::take`, for a message that goes straight to a receive.
  [[gnu::always_inline]] Taken take_frame(const FramePattern& pattern, MutableBytes buffer) {
    RxCredits& credits = rx(CreditKind::messages);
    if (!credits.covers(eager_overhead)) {
      return {};
    }
    const Taken taken = link().take(
        pattern, buffer.first(std::min(buffer.size(), credits.credit() - eager_overhead)));
    if (taken.size != Taken::nothing) {
      credits.spend_covered(eager_cost(taken.size));
      note_message_received(taken.size);
      receiver_.recv_in_place().note_matched();
      credits.review();
    }
    return taken;
  }

  /// Throws unless the peer may send a message, or a part of its stream, of this cost.
  void admit(CreditKind kind, std::size_t cost) {
    if (!session_.peer_may_send) [[unlikely]] {
      violation("it sent a message, which its grant does not allow");
    }
    rx(kind).check(cost);
  }

  /// Has the connection stall if no frame comes for a while.
  void watch_silence();

  /// A message of the peer has got a receive, so the peer's `close` does not wait in vain.
  void note_match() noexcept { received_at_closing_.reset(); }

  // Credit and memory, in connection_credit.cpp

  /// Sends the first credit of each kind.
  void open_credits();

  /// Something of the peer's has to wait for the program, or no longer does.
  void hold(CreditKind kind, std::size_t cost) noexcept {
    rx(kind).hold(cost);
    review_if_departed();
  }
  void release(CreditKind kind, std::size_t cost) noexcept {
    rx(kind).release(cost);
    review_if_departed();
  }

  /// What the peer takes of the budget.
  [[nodiscard]] std::size_t held() const noexcept;

  /// Drops the messages that wait, and any that a receive gives back later. It has ended.
  void discard_unread();
  [[nodiscard]] bool keeps_unread() const noexcept { return keeps_unread_; }

 private:
  enum class State : std::uint8_t { open, closing, ended };

  /// The peer's `fin` frame.
  struct Fin {
    bool graceful = false;
    bool drops_unread = false;
    std::uint64_t received = 0;
  };

  static constexpr std::uint8_t ticks_to_stall = 3;

  void destroy() noexcept override;
  bool on_frame(const FrameHeader& header, Bytes payload) override;
  void on_rare_frame(const FrameHeader& header, Bytes payload);
  void on_bare_frame(const FrameHeader& header);
  void on_polled() override;
  void produce() override;
  void on_flushed(bool drained) override;
  bool work() override;
  void on_broken(const Error& cause) override;
  void on_trimmed() noexcept override;

  static std::string_view operation_name(Request::Kind kind) noexcept;
  static bool is_barrier(const Request& request) noexcept {
    return request.kind == Request::Kind::flush || request.kind == Request::Kind::close;
  }

  [[nodiscard]] std::optional<Error> objection_to(const Request& request) const;
  void pass_barriers();
  void on_pong(std::uint64_t count);
  void on_fin(Fin fin);
  void send_end(std::uint8_t flags);
  void withdraw(Request& request);
  void end(const Error& cause, bool peer_holds_all);
  void disconnect() noexcept;
  void conclude_waits();
  void conclude_wait(Request& request);
  void note_activity() {
    if (silent_ticks_ != 0) [[unlikely]] {
      end_silence();
    }
  }
  void end_silence();
  void on_silence();
  [[nodiscard]] bool is_moving_data();
  void on_closing();

  std::array<RxCredits, credit_kinds> make_rx(CreditPools& budget) noexcept;
  void on_credit_frame(const FrameHeader& header, Bytes payload);
  void produce_credits();
  [[nodiscard]] std::size_t guaranteed_credit(CreditKind kind);
  bool may_send_long_header(const CreditRequest& request);
  void review_if_departed() noexcept {
    if (!has_link()) [[unlikely]] {
      review_departed();
    }
  }
  void review_departed() noexcept;

  WorkerTables* tables_;
  WorkerLock* worker_lock_;
  PeerId id_;
  State state_ = State::ended;
  bool sends_at_once_ = false;
  Session session_;
  std::uint8_t silent_ticks_ = 0;
  std::array<RxCredits, credit_kinds> rx_;
  std::array<TxCredits, credit_kinds> tx_{
      TxCredits(*this, CreditKind::messages), TxCredits(*this, CreditKind::rndv),
      TxCredits(*this, CreditKind::stream), TxCredits(*this, CreditKind::notices)};
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  EndpointCounters counts_;
  /// Those of `sent_` and `received_` that were no messages, which spares messages a count.
  std::uint64_t others_sent_ = 0;
  std::uint64_t others_received_ = 0;
  /// How many of `sent_` the peer has been asked about, and is known to hold.
  std::uint64_t pinged_ = 0;
  std::uint64_t confirmed_ = 0;
  BulkPaths bulk_paths_;
  MessageSender sender_{*this};
  RndvSender rndv_sender_{*this};
  MessageReceiver receiver_{*this};
  RmaInitiator rma_initiator_{*this};
  RmaTarget rma_target_{*this};
  StreamSender stream_out_{*this};
  StreamReceiver stream_in_{*this};
  unsigned rounds_ = 0;
  std::size_t frames_flushed_ = 0;

  List<Request, InOrder> unfinished_;
  List<Request, InQueue> unflushed_;
  List<Request, InQueue> unconfirmed_;
  List<Request, InQueue> until_disconnected_;
  List<TagRequest, InOrder> source_receives_;
  List<TagRequest, InOrder> source_probes_;
  EpAmQueues am_queues_;

  std::optional<MemberTimer<Connection, &Connection::on_silence>> silence_;
  /// What the budget is charged for this object, while only unread data keeps it.
  std::size_t departed_cost_ = 0;
  bool keeps_unread_ = true;
  /// `received_` when this side last said `closing`, unless it has matched a message since.
  std::optional<std::uint64_t> received_at_closing_;
  /// Whether this side's graceful `fin` was followed by its abort, so the peer's close may succeed.
  bool peer_may_have_closed_ = false;
  bool exposed_ = false;
  bool pong_due_ = false;
  std::optional<Fin> peer_fin_;
  std::optional<Error> cause_;
  std::uint64_t received_at_end_ = 0;
  bool awaits_fin_ack_ = false;
  bool peer_holds_all_ = false;
  std::string name_;
  std::string reason_;
};

}  // namespace verbline::detail
