#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "qp/soft/frames.hpp"
#include "qp/soft/qp_link.hpp"
#include "qp/soft/region_cursor.hpp"
#include "qp/soft/soft_recv_queue.hpp"
#include "util/fifo.hpp"

namespace verbline::detail {

class SoftQp;

/// Carries out a peer's requests, in order, and takes none of them on trust.
class Responder final : public QpLink {
 public:
  Responder(Loop& loop, EstablishedLink& established_link, SoftQp& qp);

  /// Which queue pair the peer says that it is, or the key of a DC target. Zero until it has.
  [[nodiscard]] std::uint64_t peer_identity() const noexcept { return peer_identity_; }

  /// Asks for the request that it has turned away, if any.
  void resume() noexcept;

  /// What is in the link already must not be carried out, unless the peer sends it again.
  void discard_queued_requests() noexcept { is_fresh_ = false; }

  /// Gives up the results that it owes and the message that is coming in, and returns its receive,
  /// if it has one.
  Wqe::Owner abandon() noexcept;

 private:
  enum class State : std::uint8_t { serving, discarding, resumed, failed };

  /// What a read or an atomic is owed.
  struct Result {
    std::uint64_t request = 0;
    RemoteAddress from{0, 0};
    std::uint64_t left = 0;
    std::optional<std::uint64_t> old;
    bool is_of_mkey = false;
    bool has_begun = false;
  };

  bool on_frame(const FrameHeader& header, Bytes payload) override;
  void on_polled() override { has_received_ = false; }
  void produce() override;
  void on_lost(const Error& cause) override;

  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;
  bool on_fault() override;

  bool on_request(const FrameHeader& header, Bytes payload);
  bool on_probe(const FrameHeader& header, Bytes payload);
  /// Refuses the request that is coming in, or turns it away, unless this peer may make it now.
  bool accept_requests();
  /// Returns false to be offered the frame again.
  bool await_receives(std::uint32_t wanted);
  void on_data(const FrameHeader& header, Bytes payload);
  void begin_send(Bytes start);
  void begin_write(Bytes start);
  void begin_message(Bytes start);
  void finish_message();
  void serve_read();
  void serve_atomic(const soft::Operands& operands);
  void queue_result(const Result& result);
  bool send(Result& result);
  bool send_checked(Result& result, Bytes bytes);
  bool send_transformed(Result& result);
  void note_sent(Result& result, std::uint64_t size) noexcept;
  void refuse_result(const Result& result, MkeyStatus mkey_status);

  /// The way through the mkey at `start`. Null if there is none, or it refuses.
  [[nodiscard]] std::unique_ptr<SgCursor> through_mkey(RemoteAddress start, std::uint32_t length,
                                                       TransformDirection direction) const;

  [[nodiscard]] SoftQp& qp() const noexcept { return *qp_; }
  [[nodiscard]] Opcode opcode() const noexcept { return static_cast<Opcode>(head_.opcode); }
  void rnr_nak(Status status) noexcept;
  void refuse(Status status, Status receive_status = Status::success,
              MkeyStatus mkey_status = MkeyStatus::refused);
  void refuse_access(MkeyStatus mkey_status = MkeyStatus::refused);
  void refuse_message(MkeyStatus mkey_status = MkeyStatus::refused);

  SoftQp* qp_;
  std::uint64_t peer_identity_ = 0;
  State state_ = State::serving;
  /// Whether what comes now was sent since the queue pair was connected. A link may outlive both
  /// its requester and a reset, so its first request is always asked for again. A DC target
  /// has no resets.
  bool is_fresh_;
  /// Whether this poll has completed a receive.
  bool has_received_ = false;

  /// How many requests have been carried out, and how many of those the peer has been told of.
  std::uint64_t done_ = 0;
  std::uint64_t confirmed_ = 0;
  Fifo<Result> results_;
  /// For the first of them, once its bytes have begun to come through an mkey.
  std::unique_ptr<SgCursor> source_cursor_;
  /// A `nak` or an `rnr_nak`, which follows the results.
  std::optional<FrameHeader> nak_;
  bool resume_due_ = false;
  bool credit_due_ = false;
  RecvCredits credits_{*this};

  // The request that is coming in
  soft::RequestHead head_;
  RemoteAddress place_{0, 0};
  Wqe::Owner receive_;
  RegionCursor target_;
  std::unique_ptr<SgCursor> target_cursor_;
  /// How many of its bytes have yet to be in a frame, and to land.
  std::uint64_t unannounced_ = 0;
  std::uint64_t unplaced_ = 0;
  MkeyStatus target_status_ = MkeyStatus::none;
};

}  // namespace verbline::detail
