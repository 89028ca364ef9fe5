#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "transport/verbs/message_qp.hpp"

namespace verbline::detail::verbs {

/// The peer's address and the local PSN of an initiator QP or a target QP. When such a connection
/// fails, both sides create new QPs, since not every card can reuse a QP.
struct QpAddress {
  /// Takes the number of the peer's new QP. Both sides compute the same new PSNs.
  void renew(std::uint32_t peer_qpn) noexcept {
    constexpr std::uint32_t stride = 0x9e'3779;
    peer.number = peer_qpn;
    peer.psn = (peer.psn + stride) & mask_of_24_bits;
    psn = (psn + stride) & mask_of_24_bits;
  }

  QueuePairParameters peer;
  std::uint32_t psn = 0;
};

/// Posts a link's RDMA reads and writes on a dedicated QP, so that a remote access error does not
/// break the message QP.
///
/// After a remote access error, the QP is replaced. No request after the refused request has been
/// executed: a write is not posted while a read is outstanding, so it cannot have overtaken a read.
/// If the peer's card stops answering, it is unknown whether outstanding writes were executed, so
/// the link ends if there are any.
class RmaQp final : ib::CompletionHandler, NonMovable {
 public:
  static ib::QpInitAttrs init_attrs(VerbsIface& iface);

  /// `qp` must be connected.
  RmaQp(VerbsIface& iface, MessageQp& message_qp, ib::IbvQp qp, const QpAddress& address);
  ~RmaQp() override;

  void attach(Loop& loop);

  /// As `BulkPath::submit`, `stop`, `cancel` and `close`.
  void submit(Transfer& transfer) noexcept { queued_.push_back(transfer); }
  bool stop(Transfer& transfer) noexcept;
  void cancel(Transfer& transfer) noexcept;
  void close() noexcept;

  /// As in `BulkPath`. Packets of a QP that has been destroyed may still be on their way, until the
  /// peer has replaced its QP too.
  [[nodiscard]] std::uint64_t fence() const noexcept { return oldest_ + in_flight_.size(); }
  [[nodiscard]] bool has_passed(std::uint64_t fence) noexcept {
    awaited_fence_ = is_past(fence) ? std::nullopt : std::optional(fence);
    return !awaited_fence_;
  }

  /// Posts as many requests as the send queue and the limit on bytes in flight allow.
  void flush();

  /// Posts a keep-alive: an empty write, which the peer's card acknowledges even if its program is
  /// busy. Call it four times in each keep-alive interval. It also ends the link if the peer's card
  /// has been silent for three calls, because a card may make a short ACK timeout much longer.
  void probe();

  /// Continues replacing a failed QP, and reports the transfers that have ended. Returns zero
  /// if none has, and no awaited fence has been passed.
  std::size_t poll();

  [[nodiscard]] bool is_idle() const noexcept {
    return state_ != State::failed && ended_.empty() && (!can_post() || lacks_buffers_) &&
           !is_fence_due();
  }

 private:
  enum class State : std::uint8_t { ready, failed, rebuilding, closed };

  /// A request that has been posted and has not completed.
  struct PostedWr {
    /// Null once the transfer is cancelled, and for a probe.
    Transfer* transfer = nullptr;
    std::uint64_t key = 0;
    Bytes local;
    bool reads = false;
    BounceBuffer* bounce = nullptr;
    /// Set if the device accesses the transfer's own buffer, rather than a copy.
    std::shared_ptr<ibv_mr> mr;
  };

  static constexpr std::uint32_t depth = 64;

  [[nodiscard]] bool is_past(std::uint64_t fence) const noexcept {
    return state_ == State::ready && oldest_ >= fence;
  }
  [[nodiscard]] bool is_fence_due() const noexcept {
    return awaited_fence_ && is_past(*awaited_fence_);
  }
  [[nodiscard]] bool can_post() const noexcept;
  bool add_request(Transfer& transfer, ib::SendList& list);
  std::shared_ptr<ibv_mr> find_mr(Transfer& transfer, const PostedWr& posted);
  void retire_oldest(bool succeeded) noexcept;
  void end(Transfer& transfer, TransferResult result) noexcept;
  /// How long a cancellation waits for the next CQE.
  [[nodiscard]] std::chrono::nanoseconds silence_limit() noexcept;
  void on_stop_timer();
  void wait_for_completion(std::uint64_t number) noexcept;
  void give_up_waiting(const Error& cause) noexcept;
  [[nodiscard]] bool has_writes_in_flight() noexcept;
  template <class Predicate>
  [[nodiscard]] bool any_in_flight(const Predicate& holds) noexcept {
    for (std::size_t index = 0; index < in_flight_.size(); ++index) {
      if (holds(in_flight_[index])) {
        return true;
      }
    }
    return false;
  }
  void end_link(const Error& cause) noexcept;
  void destroy_qp() noexcept;
  void rebuild(std::optional<std::uint64_t> refused_key) noexcept;

  void on_completion(const ibv_wc& completion) override;
  void on_async_event(ibv_event_type /*event*/) override {}

  VerbsIface* iface_;
  MessageQp* message_qp_;
  /// Only destroying the QP makes it certain that the device has released every buffer.
  std::optional<ib::IbvQp> qp_;
  QpAddress address_;
  State state_ = State::ready;
  bool lacks_buffers_ = false;

  /// The transfers that are not fully posted yet, and those whose `on_end` has yet to be called.
  List<Transfer, Transfer> queued_;
  List<Transfer, Transfer> ended_;
  Fifo<PostedWr> in_flight_;
  /// The sequence number of the first request in `in_flight_`.
  std::uint64_t oldest_ = 0;
  std::size_t bytes_in_flight_ = 0;
  std::size_t reads_in_flight_ = 0;
  std::optional<std::uint64_t> awaited_fence_;

  /// `oldest_` at the last `probe`, and for how many calls that request has been in flight.
  std::uint64_t oldest_at_probe_ = UINT64_MAX;
  unsigned silent_probes_ = 0;
  std::uint64_t awaited_probe_ = 0;

  /// It exists once the QP is attached, and runs while a transfer is stopping.
  std::optional<MemberTimer<RmaQp, &RmaQp::on_stop_timer>> stop_timer_;
  std::uint64_t oldest_at_stop_ = 0;
};

}  // namespace verbline::detail::verbs
