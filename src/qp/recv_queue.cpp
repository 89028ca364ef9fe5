#include "qp/recv_queue.hpp"

#include "qp/qp.hpp"
#include "util/errors.hpp"

namespace verbline::detail {

void RecvQueue::post(std::span<const ReceiveWorkRequest> requests) {
  for (const ReceiveWorkRequest& request : requests) {
    check_buffer_count(request.buffers, max_buffers_);
  }
  if (requests.size() > room()) {
    collect();
  }
  if (requests.size() > room()) {
    throw make_error(Errc::queue_full, "the receive queue holds {} of {} requests, and {} came",
                     posted_, capacity_, requests.size());
  }
  Wqe* first = nullptr;
  for (const ReceiveWorkRequest& request : requests) {
    Wqe& receive = *Wqe::create(request.buffers, request.id).release();
    wqes_.push_back(receive);
    ++posted_;
    first = first != nullptr ? first : &receive;
  }
  if (first != nullptr) {
    on_added(*first);
  }
}

void RecvQueue::post(AwaitedReceive& awaited) {
  check_buffer_count(awaited.buffers, max_buffers_);
  Wqe& receive = attach_awaiter(Wqe::create(awaited.buffers, 0), awaited);
  wqes_.push_back(receive);
  ++awaited_;
  on_added(receive);
}

Wqe::Owner RecvQueue::take(Wqe& receive) {
  receive.unlink();
  if (receive.is_awaited) {
    --awaited_;
  } else if (--posted_ < limit_) {
    limit_ = 0;
    device_->report(AsyncEvent::Kind::receive_limit_reached, number_);
  }
  return Wqe::Owner(&receive);
}

void RecvQueue::put_back(Wqe::Owner receive, Position position) {
  ++(receive->is_awaited ? awaited_ : posted_);
  Wqe& wqe = *receive.release();
  position == Position::first ? wqes_.push_front(wqe) : wqes_.push_back(wqe);
  on_added(wqe);
}

void RecvQueue::move_to_back(Wqe& receive) {
  receive.unlink();
  wqes_.push_back(receive);
  on_added(receive);
}

void RecvQueue::set_limit(std::size_t count) {
  if (count > capacity_) {
    throw make_error(Errc::invalid_argument, "set_limit: {} is more than the capacity of {}", count,
                     capacity_);
  }
  limit_ = count;
}

void RecvQueue::disown() noexcept {
  const WorkerGuard locked(device_->loop());
  limit_ = 0;
  destroyed_ = true;
  device_->for_each_qp([this](Qp& qp) {
    if (&qp.receives() == this) {
      qp.enter_error("its shared receive queue was destroyed");
    }
  });
  while (take() != nullptr) {
  }
}

}  // namespace verbline::detail
