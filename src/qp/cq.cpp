#include "qp/cq.hpp"

#include "qp/qp.hpp"

namespace verbline::detail {

Cq::Cq(Device& device, std::size_t capacity)
    : device_(device),
      number_(device.new_number()),
      capacity_(capacity),
      overrun_timer_(device.loop(), *this) {
  device.completion_queues().push_back(*this);
}

void Cq::add(const Completion& completion, bool solicited, SqSlots slots, DatagramSource source) {
  if (is_destroyed()) [[unlikely]] {
    slots.release();
    return;
  }
  if (overrun_ || cqes_.size() == capacity_) [[unlikely]] {
    overrun_ = true;
    overrun_timer_.start({});
    device_->loop().notify(changed_);
    return;
  }
  cqes_.push_back({.completion = completion, .slots = slots, .source = source});
  device_->loop().notify(changed_);
  ++added_;
  if (solicited || completion.status != Status::success) {
    added_at_solicited_ = added_;
  }
  if (notify_on_ && (*notify_on_ == NotifyOn::any || added_at_solicited_ == added_)) {
    notify();
  }
}

bool Cq::has_unreported(NotifyOn which) const noexcept {
  const std::uint64_t newest = which == NotifyOn::any ? added_ : added_at_solicited_;
  return added_at_notification_ && newest > *added_at_notification_ && newest > removed();
}

void Cq::notify() noexcept {
  added_at_notification_ = added_;
  notify_on_.reset();
  deliver_notification();
}

void Cq::deliver_notification() noexcept {
  notified_ = true;
  device_->loop().mailbox().signal();
}

std::size_t Cq::take(std::span<Completion> completions) {
  if (cqes_.size() < completions.size()) {
    collect();
  }
  std::size_t count = 0;
  for (; count < completions.size() && !cqes_.empty(); ++count) {
    take_oldest([&](const Completion& oldest, DatagramSource) { completions[count] = oldest; });
  }
  return count;
}

void Cq::purge(std::uint32_t queue_pair) noexcept {
  for (std::size_t left = cqes_.size(); left > 0; --left) {
    if (const Cqe oldest = cqes_.pop_front(); oldest.completion.queue_pair != queue_pair) {
      cqes_.push_back(oldest);
    }
  }
}

void Cq::request_notification(NotifyOn which) {
  // As on a card, a request for solicited completions does not replace a request for all.
  if (notify_on_ != NotifyOn::any) {
    notify_on_ = which;
  }
}

void Cq::on_overrun() {
  if (!std::exchange(overrun_reported_, true)) {
    device_->report(AsyncEvent::Kind::completion_overrun, number_);
  }
  device_->for_each_qp([this](Qp& qp) {
    if (qp.uses(*this) && qp.state() != QueuePairState::error) {
      device_->report(AsyncEvent::Kind::queue_pair_fatal, qp.number());
      qp.enter_error("its completion queue has overrun");
    }
  });
}

void Cq::disown() noexcept {
  const WorkerGuard locked(device_->loop());
  unlink();
  overrun_timer_.stop();
  while (!cqes_.empty()) {
    cqes_.pop_front().slots.release();
  }
  changed_.notify_all();
}

}  // namespace verbline::detail
