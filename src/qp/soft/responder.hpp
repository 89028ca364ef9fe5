#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "qp/soft/frames.hpp"
#include "qp/soft/qp_link.hpp"
#include "qp/soft/response_queue.hpp"
#include "qp/soft/soft_recv_queue.hpp"

namespace verbline::detail {

class SoftQp;

/// The responder side of a software QP's link. It checks each request of the peer, which it does
/// not trust, and executes the requests in order. Its `ResponseQueue` sends the responses.
class Responder final : public QpLink {
 public:
  Responder(Loop& loop, EstablishedLink& established_link, SoftQp& qp);

  /// The word of the peer's `hello`: its QPN and PSN, or a DC access key. Zero before the `hello`.
  [[nodiscard]] std::uint64_t peer_identity() const noexcept { return peer_identity_; }

  /// The other half of this responder's link, on which the QP can send its own requests. It is
  /// empty if the link is not split, or if the half has been taken.
  EstablishedLink& reverse_link() noexcept { return reverse_link_; }

  /// After an RNR NAK, asks the peer to retransmit. Does nothing otherwise.
  void resume(std::uint8_t flags = 0) noexcept;

  /// Makes sure that requests that are already in the link run only if the peer retransmits them.
  void discard_queued_requests() noexcept { is_synchronized_ = false; }

  /// Drops the unsent results and the message that is arriving. Returns the receive WQE that the
  /// message was filling, or null.
  Wqe::Owner abandon() noexcept;

 private:
  enum class State : std::uint8_t {
    serving,
    discarding,  ///< After an `rnr_nak`.
    resumed,     ///< After a `resume`. Requests are still discarded until the `restart`.
    failed,      ///< After a `nak`.
  };

  bool on_frame(const FrameHeader& header, Bytes payload) override;
  void on_polled() override;
  void produce() override;
  void on_lost(const Error& cause) override;
  void frame_ended() override;

  // These three return false to leave the frame in the link until the next poll.
  bool on_request(const FrameHeader& header, Bytes payload);
  bool on_probe(const FrameHeader& header, Bytes payload);
  bool await_receives(std::uint32_t wanted);

  /// For a UC QP: gives up the message that is waiting for a receive.
  void drop_message();

  /// Whether the peer may make the current request now. If not, a NAK or an RNR NAK is queued.
  bool accept_request();

  // `payload` is all of a short message. It is empty for a long message, which follows in `data`.
  void begin_send(Bytes payload);
  void begin_write(Bytes payload);
  void begin_payload(Bytes payload);
  void on_data(const FrameHeader& header, Bytes payload);
  void end_message(MkeyStatus mkey_status);
  void complete_message();

  // Direct requests, in responder_direct.cpp

  /// Copies the next part of the current request. Returns false, as `on_request` does, until the
  /// request has ended.
  bool copy_directly();
  /// These two return how many bytes they have copied, or zero if they cannot.
  std::size_t pull(BulkPath& path);
  std::size_t push(BulkPath& path);
  std::size_t copy_part(BulkPath& path, Direction direction, MutableBytes local, bool may_fault);
  /// Asks the requester to send the current request again, in frames.
  void decline_direct();

  void execute_read();
  void execute_atomic(const soft::Operands& operands);

  void rnr_nak(Status status) noexcept;
  /// Fails the current request. The peer gets `status`, and the receive WQE that the request has
  /// taken, if any, gets `receive_status`.
  void nak(Status status, const KeyFault& fault, Status receive_status = Status::success);
  void nak(Status status, Refusal refusal);
  void nak_access(const KeyFault& fault);
  void nak_message(MkeyStatus mkey_status);
  /// Says why the memory of the current request, or of its receive, was refused.
  [[gnu::cold]] KeyFault diagnose(MkeyStatus mkey_status = MkeyStatus::refused);
  /// Fails the read whose result was being sent, and abandons all later requests.
  void nak_unsent_read(MkeyStatus mkey_status);

  [[nodiscard]] SoftQp& qp() const noexcept { return *qp_; }
  [[nodiscard]] Opcode opcode() const noexcept { return static_cast<Opcode>(head_.opcode); }
  /// The memory that the current request names, with its rkey.
  [[nodiscard]] LocalBuffer remote_range() const noexcept {
    return {remote_address_, head_.length, head_.key};
  }

  SoftQp* qp_;
  std::uint64_t peer_identity_ = 0;
  State state_ = State::serving;
  /// Whether the requests that arrive now were sent after the QP was connected. A link can outlive
  /// both its requester and a reset of the QP, so the peer always has to retransmit the link's
  /// first request. A DC target needs no such step, because it is never reset.
  bool is_synchronized_;
  /// Whether the current poll of the link has completed a receive.
  bool has_received_ = false;
  bool is_newly_identified_ = false;
  /// A message has been dropped since the last receive, so the next need not wait.
  bool is_dropping_ = false;
  ResponseQueue responses_;
  RecvCredits credits_{*this};

  // The current request
  soft::RequestHead head_;
  std::uint64_t remote_address_ = 0;
  Wqe::Owner receive_;
  /// How many bytes of its message are in `data` frames that have not begun to arrive.
  std::uint64_t data_expected_ = 0;
  /// Set during a direct request, whose frame stays in the link until all of it has been copied.
  std::optional<RemoteKey> direct_key_;
  std::uint64_t direct_done_ = 0;

  EstablishedLink reverse_link_;
  MemberTimer<Responder, &Responder::drop_message> drop_timer_{loop(), *this};
};

}  // namespace verbline::detail
