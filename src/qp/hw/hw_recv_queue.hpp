#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "ib/ibv_qp.hpp"
#include "ib/srq_withdrawal.hpp"
#include "qp/hw/hw_key_table.hpp"
#include "qp/recv_queue.hpp"

namespace verbline::detail::hw {

class HwResponder;

/// Awaited WQEs do not count against a queue's capacity, so a QP on the device has this many more
/// slots in each of its queues. Further awaited WQEs wait in software.
inline constexpr std::uint32_t awaited_slots = 64;

/// A receive queue on a device: a QP's own, or an SRQ. It posts its WQEs as the device has room.
class HwRecvQueue final : public RecvQueue {
 public:
  /// A QP's own receive queue.
  HwRecvQueue(Device& device, std::shared_ptr<HwKeyTable> keys, std::size_t capacity,
              std::uint32_t max_buffers) noexcept
      : RecvQueue(device, capacity, max_buffers),
        keys_(std::move(keys)),
        depth_(capacity + awaited_slots) {}

  /// An SRQ.
  HwRecvQueue(Device& device, const ib::CompletionDemux& demux, std::shared_ptr<HwKeyTable> keys,
              std::size_t capacity);

  /// Null for a QP's own receive queue.
  [[nodiscard]] ibv_srq* srq() const noexcept { return srq_ ? srq_->get() : nullptr; }

  /// How many receives the device can hold, and how many it holds now.
  [[nodiscard]] std::size_t depth() const noexcept { return depth_; }
  [[nodiscard]] std::size_t posted() const noexcept { return posted_; }

  /// Sets the responder through which a QP's own receives are posted, after the QP has been created
  /// or reset. While it is null, receives are left for `Qp` to flush.
  void set_responder(HwResponder* responder) noexcept;

  /// Takes a receive for which a CQE has arrived.
  Wqe::Owner take_completed(Wqe& receive);

  /// Posts the waiting receives that the device has room for.
  void post_waiting();

  // For an SRQ

  /// A consumer is a QP that can take receives from the device's SRQ.
  void add_consumer(std::uint32_t qpn) { consumers_.insert(qpn); }
  void remove_consumer(std::uint32_t qpn);

  /// Creates what `while_empty` needs on the device, or throws. `while_empty` runs in destructors,
  /// which could not report that the device has no room.
  void prepare_to_empty();

  /// Calls `action` while the device's SRQ is empty, so that the consumers answer every message
  /// with an RNR NAK. Before that, it waits for the messages that have begun, and calls `poll` to
  /// deliver their CQEs. Afterwards, it posts the receives again.
  void while_empty(const std::function<void()>& poll, const std::function<void()>& action);

 private:
  void withdraw(const std::function<void()>& poll);
  /// Call it for a posted receive that the device no longer has.
  void post_again(Wqe& receive);
  void add_to(ib::ReceiveList& list, Wqe& receive);
  void on_added(Wqe& first) override;
  void collect() override { device().refresh(); }

  std::shared_ptr<HwKeyTable> keys_;
  std::optional<ib::IbvSrq> srq_;
  std::optional<ib::SrqWithdrawal> withdrawal_;
  HwResponder* responder_ = nullptr;
  std::size_t depth_;
  std::size_t posted_ = 0;
  /// The first receive that has not been posted.
  Wqe* next_ = nullptr;

  /// Nothing is posted while this is not zero.
  unsigned pauses_ = 0;
  std::unordered_set<std::uint32_t> consumers_;
  /// The receives whose messages had stalled when the SRQ was emptied. If such a message went to a
  /// DC target that has been destroyed, no CQE will come. The device does not say which QP has a
  /// receive, so they are posted again only when all of `possible_holders_` have halted.
  std::vector<Wqe*> stalled_;
  std::unordered_set<std::uint32_t> possible_holders_;
};

}  // namespace verbline::detail::hw
