#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "ib/ibv_qp.hpp"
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

 private:
  void add_to(ib::ReceiveList& list, Wqe& receive);
  void on_added(Wqe& first) override;
  void collect() override { device().refresh(); }

  std::shared_ptr<HwKeyTable> keys_;
  std::optional<ib::IbvSrq> srq_;
  HwResponder* responder_ = nullptr;
  std::size_t depth_;
  std::size_t posted_ = 0;
  /// The first receive that has not been posted.
  Wqe* next_ = nullptr;
};

}  // namespace verbline::detail::hw
