#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "qp/recv_queue.hpp"
#include "qp/soft/keys/key_table.hpp"

namespace verbline::detail {

class SoftRecvQueue;
class Responder;
struct AwaitsReceives;
struct HoldsReceives;

/// How long a message for a UC or UD QP may wait for a receive before it is dropped. A card drops
/// it at once, but there the receiver does not compete with the sender for a core.
inline constexpr std::chrono::milliseconds max_wait_for_receive(100);

/// The credits that one responder has from a receive queue. Each credit allows the responder's peer
/// to send one message.
class RecvCredits : public Hook<AwaitsReceives>, public Hook<HoldsReceives> {
 public:
  explicit RecvCredits(Responder& responder) noexcept : responder_(&responder) {}

  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] bool is_waiting() const noexcept { return Hook<AwaitsReceives>::linked(); }

  /// Stops collecting credits, because their count is being sent to the peer.
  void stop_waiting() noexcept { Hook<AwaitsReceives>::unlink(); }

  /// The peer is sending, so its reservation must not expire.
  void note_progress() noexcept { idle_periods_ = 0; }

 private:
  friend class SoftRecvQueue;

  [[nodiscard]] bool is_reserved() const noexcept { return Hook<HoldsReceives>::linked(); }

  Responder* responder_;
  std::uint32_t count_ = 0;
  std::uint32_t wanted_ = 0;
  std::uint32_t idle_periods_ = 0;
  std::uint32_t max_idle_periods_ = 1;
};

/// The receive queue or SRQ of software QPs. When it has no free receive WQE, responders wait in
/// FIFO order, and each new WQE is reserved for the next waiting responder. So a peer is asked to
/// retransmit only when its message can be received.
///
/// A reservation expires if its peer sends nothing while other responders wait, so that a stopped
/// peer does not block the others for long. That peer keeps its credits, and may spend them on any
/// receive WQE.
class SoftRecvQueue final : public RecvQueue {
 public:
  SoftRecvQueue(Device& device, SoftKeys keys, std::size_t capacity, std::uint32_t max_buffers,
                bool is_shared) noexcept;

  [[nodiscard]] const SoftKeys& keys() const noexcept { return keys_; }

  /// Whether an arriving message may take a receive WQE. If so, the caller must call `take`.
  [[nodiscard]] bool claim(RecvCredits& credits) noexcept {
    return credits.count_ == 0 ? has_unreserved() : spend_credit(credits);
  }
  [[nodiscard]] bool has_unreserved() const noexcept { return count() > reserved_; }

  /// Replaces `credits` with new credits for up to `wanted` messages. Returns false if no receive
  /// WQE is free.
  bool grant(RecvCredits& credits, std::uint32_t wanted);

  /// Clears `credits`, and resumes their responder as soon as it gets new credits.
  void await_receives(RecvCredits& credits, std::uint32_t wanted);

  /// Clears `credits`, and removes their responder from the waiting list.
  void release(RecvCredits& credits);

  void disown() noexcept override;

 private:
  void on_added(Wqe& /*first*/) override {
    if (!waiting_.empty()) [[unlikely]] {
      serve_waiting();
    }
  }

  bool spend_credit(RecvCredits& credits) noexcept;
  void reserve(RecvCredits& credits, std::uint32_t more) noexcept;
  void end_reservation(RecvCredits& credits) noexcept;
  void serve_waiting();
  void expire_reservations();

  SoftKeys keys_;
  bool is_shared_;
  /// The sum of the credits of `holders_`.
  std::size_t reserved_ = 0;
  List<RecvCredits, AwaitsReceives> waiting_;
  List<RecvCredits, HoldsReceives> holders_;
  MemberTimer<SoftRecvQueue, &SoftRecvQueue::expire_reservations> expiry_;
};

}  // namespace verbline::detail
