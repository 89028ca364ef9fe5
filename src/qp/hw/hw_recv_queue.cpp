#include "qp/hw/hw_recv_queue.hpp"

#include <algorithm>
#include <utility>

#include "qp/hw/hw_qp.hpp"
#include "util/errors.hpp"

namespace verbline::detail::hw {
namespace {

std::uint32_t shared_buffers(const IbvContext& ibv) noexcept {
  return std::min(max_sge, ibv.port().max_shared_buffers);
}

}  // namespace

HwRecvQueue::HwRecvQueue(Device& device, const IbvContext& ibv, std::shared_ptr<Keys> keys,
                         std::size_t capacity)
    : RecvQueue(device, capacity, shared_buffers(ibv)),
      keys_(std::move(keys)),
      ibv_(&ibv),
      shared_(ibv.make_shared_queue(keys_->domain(), static_cast<std::uint32_t>(capacity),
                                    shared_buffers(ibv))),
      depth_(capacity) {}

void HwRecvQueue::serve(HwQp* owner) noexcept {
  owner_ = owner;
  handed_ = 0;
  next_ = nullptr;
}

void HwRecvQueue::on_added(Wqe& first) {
  if (shared_ || owner_ != nullptr) {
    next_ = next_ != nullptr ? next_ : &first;
    hand_over();
  }
}

Wqe::Owner HwRecvQueue::take_back(Wqe& receive) {
  --handed_;
  return take(receive);
}

void HwRecvQueue::add_to(ReceiveList& list, Wqe& receive) {
  if (Staged::is_needed(*keys_, receive)) [[unlikely]] {
    try {
      const LocalBuffer staged = Staged::attach(keys_, receive).buffer();
      list.add(receive_id(&receive), {&staged, 1});
      return;
    } catch (const Error& error) {
      // The card refuses the mkey's key when a message comes.
      device().loop().log().write(LogLevel::warning, "a receive into an mkey will fail: {}",
                                  error.what());
    }
  }
  list.add(receive_id(&receive), receive.buffers());
}

void HwRecvQueue::hand_over() {
  while (next_ != nullptr && handed_ < depth_) {
    ReceiveList list;
    for (Wqe* wqe = next_;
         wqe != nullptr && handed_ + list.size() < depth_ && list.has_room(wqe->buffer_count);
         wqe = wqes().after(*wqe)) {
      add_to(list, *wqe);
    }
    const Posted posted =
        shared_ ? ib::post(*ibv_, shared_.get(), list) : owner_->pair().post(list);
    for (std::size_t count = 0; count < posted.count; ++count) {
      if (owner_ != nullptr) {
        owner_->note_receive(*next_);
      }
      next_ = wqes().after(*next_);
    }
    handed_ += posted.count;
    if (posted.error != 0) [[unlikely]] {
      // The lists and the room have been checked, so the device has failed.
      const std::string why = "the device refused a receive: " + errno_text(posted.error);
      next_ = nullptr;
      device().for_each_qp([&](Qp& queue) {
        if (&queue.receives() == this) {
          queue.enter_error(why);
        }
      });
    }
  }
}

}  // namespace verbline::detail::hw
