#pragma once

#include <cstddef>
#include <cstdint>

#include "qp/recv_queue.hpp"
#include "qp/soft/key_table.hpp"

namespace verbline::detail {

class SoftRecvQueue;
class Responder;
struct AwaitsReceives;
struct HoldsReceives;

/// One responder's share of a receive queue. A credit allows its peer to send one message.
class RecvCredits : public Hook<AwaitsReceives>, public Hook<HoldsReceives> {
 public:
  explicit RecvCredits(Responder& responder) noexcept : responder_(&responder) {}

  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] bool is_waiting() const noexcept { return Hook<AwaitsReceives>::linked(); }

  /// The peer is being told of its credits, so it gets no more.
  void stop_waiting() noexcept { Hook<AwaitsReceives>::unlink(); }

  /// The peer is sending, so its receives stay reserved.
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

/// A receive queue that responders draw on. When it is dry, responders wait in a line, and each new
/// receive is reserved for the next of them. So a message is asked for only when it can be taken.
///
/// A reservation ends if its peer sends nothing while others wait, so that a stopped peer holds
/// nobody up for long. That peer keeps its credits, which are then good for any receive.
class SoftRecvQueue final : public RecvQueue {
 public:
  SoftRecvQueue(Device& device, SoftKeys keys, std::size_t capacity, std::uint32_t max_buffers,
                bool is_shared) noexcept;

  [[nodiscard]] const SoftKeys& keys() const noexcept { return keys_; }

  /// Whether a message that has come may take a receive. If so, the caller takes one.
  [[nodiscard]] bool claim(RecvCredits& credits) noexcept {
    return credits.count_ == 0 ? count() > reserved_ : spend_credit(credits);
  }

  /// Replaces the credits with new ones for `wanted` messages, or fewer. Returns false if no
  /// receive is free.
  bool grant(RecvCredits& credits, std::uint32_t wanted);

  /// Replaces the credits with none, and has their responder resumed when it gets new ones.
  void await_receives(RecvCredits& credits, std::uint32_t wanted);

  /// Takes the credits back, and ends their wait.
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
