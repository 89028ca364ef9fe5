#pragma once

#include <cstdint>
#include <optional>

#include "qp/soft/qp_link.hpp"
#include "qp/soft/soft_recv_queue.hpp"
#include "util/fifo.hpp"

namespace verbline::detail {

/// The sending half of a `Responder`. It holds the responses that are due, and sends them in the
/// order of the protocol: the results of reads and atomics, a NAK, one cumulative ACK, and credits.
class ResponseQueue {
 public:
  // Each of these three records that the next request has been executed.
  void add_ack() noexcept { ++executed_; }
  /// The memory is read, and its rkey checked again, only when the result is sent.
  void add_read(LocalBuffer range) { add({.request = executed_, .range = range}); }
  void add_atomic(std::uint64_t old) { add({.request = executed_, .old = old}); }

  /// Answers the next request with a `nak` or an `rnr_nak`, and cancels the credits that are due.
  void set_nak(soft::FrameType type, std::uint8_t flags) noexcept;

  void add_resume(std::uint8_t flags) noexcept {
    resume_due_ = true;
    resume_flags_ = flags;
  }
  void add_credit() noexcept { credit_due_ = true; }

  [[nodiscard]] bool has_results() const noexcept { return !results_.empty(); }
  [[nodiscard]] bool is_resume_due() const noexcept { return resume_due_; }
  [[nodiscard]] bool is_credit_due() const noexcept { return credit_due_; }

  /// The memory of the first result, which is a read's.
  const LocalBuffer& first_range() noexcept { return results_.front().range; }

  /// Discards the unsent results. The requests from the first of those on count as not executed.
  void drop_results() noexcept;

  /// Sends results until none is left or `link` is full. If the memory of a read cannot be read,
  /// returns the reason, and that read's result stays first in the queue.
  MkeyStatus send_results(QpLink& link, const QpKeyScope& scope);

  /// Sends the ACK without a round, if nothing else is due and `link` has a way to.
  bool acknowledge_at_once(Link& link) noexcept {
    if (has_results() || nak_ || !link.put_latest(frame(soft::FrameType::ack, executed_))) {
      return false;
    }
    acked_ = executed_;
    return true;
  }
  [[nodiscard]] bool is_ack_due() const noexcept { return acked_ != executed_; }

  /// Sends the responses that have no payload. All results must have been sent.
  void send_acks(TxQueue& tx_queue, RecvCredits& credits);

 private:
  struct Result {
    std::uint64_t request = 0;
    /// For a read: the memory, with its rkey.
    LocalBuffer range{0, 0, 0};
    /// For an atomic: the word's old value.
    std::optional<std::uint64_t> old{};
  };

  void add(const Result& result);

  /// How many requests have been executed, and how many of those have been acknowledged.
  std::uint64_t executed_ = 0;
  std::uint64_t acked_ = 0;
  Fifo<Result> results_;
  /// Has bytes remaining while the first result is a read that has been started.
  QpSource source_;
  std::optional<FrameHeader> nak_;
  std::uint8_t resume_flags_ = 0;
  bool resume_due_ = false;
  bool credit_due_ = false;
};

}  // namespace verbline::detail
