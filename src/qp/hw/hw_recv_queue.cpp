#include "qp/hw/hw_recv_queue.hpp"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "qp/hw/hw_responder.hpp"
#include "qp/hw/staged_payload.hpp"

namespace verbline::detail::hw {
namespace {

/// Enough for a message of 2 GiB at 10 Gb/s.
constexpr std::chrono::seconds max_message_wait(2);

std::uint32_t srq_sge_limit(const ib::Port& port) noexcept {
  return std::min(max_sge, port.max_srq_sge);
}

}  // namespace

HwRecvQueue::HwRecvQueue(Device& device, const ib::CompletionDemux& demux,
                         std::shared_ptr<HwKeyTable> keys, std::size_t capacity)
    : RecvQueue(device, capacity, srq_sge_limit(demux.ibv().port())),
      keys_(std::move(keys)),
      srq_(std::in_place, keys_->pd(), demux, static_cast<std::uint32_t>(capacity),
           srq_sge_limit(demux.ibv().port())),
      depth_(capacity) {}

void HwRecvQueue::set_responder(HwResponder* responder) noexcept {
  responder_ = responder;
  posted_ = 0;
  next_ = nullptr;
}

void HwRecvQueue::on_added(Wqe& first) {
  if (srq_ || responder_ != nullptr) {
    next_ = next_ != nullptr ? next_ : &first;
    post_waiting();
  }
}

Wqe::Owner HwRecvQueue::take_completed(Wqe& receive) {
  --posted_;
  if (!stalled_.empty()) [[unlikely]] {
    std::erase(stalled_, &receive);
  }
  return take(receive);
}

void HwRecvQueue::post_again(Wqe& receive) {
  --posted_;
  move_to_back(receive);
}

void HwRecvQueue::remove_consumer(std::uint32_t qpn) {
  consumers_.erase(qpn);
  if (possible_holders_.erase(qpn) != 0 && possible_holders_.empty()) {
    for (Wqe* receive : std::exchange(stalled_, {})) {
      post_again(*receive);
    }
  }
}

void HwRecvQueue::prepare_to_empty() {
  if (!withdrawal_) {
    withdrawal_.emplace(keys_->pd(), srq());
  }
}

void HwRecvQueue::withdraw(const std::function<void()>& poll) {
  if (posted_ > stalled_.size()) {
    withdrawal_->run(posted_ - stalled_.size(),
                     [this](std::uint64_t id) { post_again(ib::receive_object<Wqe>(id)); });
  }
  const Clock::time_point deadline = Clock::now() + max_message_wait;
  for (poll(); posted_ > stalled_.size() && Clock::now() < deadline; poll()) {
    std::this_thread::yield();
  }
  if (posted_ > stalled_.size()) {
    possible_holders_ = consumers_;
    stalled_.clear();
    for (Wqe* receive = wqes().first(); receive != next_; receive = wqes().after(*receive)) {
      stalled_.push_back(receive);
    }
  }
}

void HwRecvQueue::while_empty(const std::function<void()>& poll,
                              const std::function<void()>& action) {
  ++pauses_;
  try {
    withdraw(poll);
  } catch (const Error& error) {
    device().loop().log().write(LogLevel::warning,
                                "a DC target may lose a message as it ends, because its shared "
                                "receive queue could not be emptied: {}",
                                error.what());
    poll();
  }
  action();
  --pauses_;
  post_waiting();
}

void HwRecvQueue::add_to(ib::ReceiveList& list, Wqe& receive) {
  if (StagedPayload::is_needed(*keys_, receive)) [[unlikely]] {
    try {
      const LocalBuffer staged = StagedPayload::attach(keys_, receive).buffer();
      list.add(ib::receive_id(&receive), {&staged, 1});
      return;
    } catch (const Error& error) {
      // The receive is posted with the emulated mkey, which the device refuses when a message
      // comes.
      device().loop().log().write(LogLevel::warning, "a receive into an mkey will fail: {}",
                                  error.what());
    }
  }
  list.add(ib::receive_id(&receive), receive.buffers());
}

void HwRecvQueue::post_waiting() {
  while (next_ != nullptr && posted_ < depth_ && pauses_ == 0) {
    ib::ReceiveList list;
    for (Wqe* wqe = next_;
         wqe != nullptr && posted_ + list.size() < depth_ && list.has_room(wqe->buffer_count);
         wqe = wqes().after(*wqe)) {
      add_to(list, *wqe);
    }
    const ib::PostResult result = srq_ ? srq_->post(list) : responder_->post(list);
    for (std::size_t count = 0; count < result.count; ++count) {
      if (responder_ != nullptr) {
        responder_->note_posted(*next_);
      }
      next_ = wqes().after(*next_);
    }
    posted_ += result.count;
    if (result.error != 0) [[unlikely]] {
      // The SGE counts and the room have been checked, so the device itself has failed.
      const std::string why = "the device refused a receive: " + errno_text(result.error);
      next_ = nullptr;
      device().for_each_qp([&](Qp& qp) {
        if (&qp.receives() == this) {
          qp.enter_error(why);
        }
      });
    }
  }
}

}  // namespace verbline::detail::hw
