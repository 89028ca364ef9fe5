#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ib/ibv_qp.hpp"
#include "qp/hw/keys.hpp"
#include "qp/recv_queue.hpp"

namespace verbline::detail::hw {

class HwQp;

/// A card's queue has room for this many awaited requests beside the posted ones. More wait here.
inline constexpr std::uint32_t awaited_room = 64;

/// A receive queue on a card.
class HwRecvQueue final : public RecvQueue {
 public:
  /// A queue pair's own.
  HwRecvQueue(Device& device, std::shared_ptr<Keys> keys, std::size_t capacity,
              std::uint32_t max_buffers) noexcept
      : RecvQueue(device, capacity, max_buffers),
        keys_(std::move(keys)),
        depth_(capacity + awaited_room) {}

  /// A shared one.
  HwRecvQueue(Device& device, const IbvContext& ibv, std::shared_ptr<Keys> keys,
              std::size_t capacity);

  /// Null unless it is a shared one.
  [[nodiscard]] ibv_srq* shared_queue() const noexcept { return shared_.get(); }

  /// How many the card holds, at most and now.
  [[nodiscard]] std::size_t depth() const noexcept { return depth_; }
  [[nodiscard]] std::size_t handed() const noexcept { return handed_; }

  /// Its own receives go to `owner` from now on. With null, they are left to be flushed.
  void serve(HwQp* owner) noexcept;

  /// Takes one that the card has done with.
  Wqe::Owner take_back(Wqe& receive);

  /// Gives the card those that it has room for.
  void hand_over();

 private:
  void add_to(ReceiveList& list, Wqe& receive);
  void on_added(Wqe& first) override;
  void collect() override { device().refresh(); }

  std::shared_ptr<Keys> keys_;
  const IbvContext* ibv_ = nullptr;
  Srq shared_;
  HwQp* owner_ = nullptr;
  std::size_t depth_;
  std::size_t handed_ = 0;
  /// The first that the card does not have yet.
  Wqe* next_ = nullptr;
};

}  // namespace verbline::detail::hw
