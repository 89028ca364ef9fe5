#include "queues/receives.hpp"

#include "base/errors.hpp"
#include "queues/queue.hpp"

namespace verbline::detail {

void Receives::post(std::span<const ReceiveWorkRequest> requests) {
  for (const ReceiveWorkRequest& request : requests) {
    check_buffer_count(request.buffers, max_buffers_);
  }
  if (requests.size() > room()) {
    collect();
  }
  if (requests.size() > room()) {
    throw make_error(Errc::queue_full, "the receive queue holds {} of {} requests, and {} came",
                     size_, capacity_, requests.size());
  }
  Work* first = nullptr;
  for (const ReceiveWorkRequest& request : requests) {
    Work& receive = *Work::create(request.buffers, request.id).release();
    works_.push_back(receive);
    ++size_;
    first = first != nullptr ? first : &receive;
  }
  if (first != nullptr) {
    on_added(*first);
  }
}

void Receives::post(AwaitedReceive& awaited) {
  check_buffer_count(awaited.buffers, max_buffers_);
  Work& receive = tie_to_awaiter(Work::create(awaited.buffers, 0), awaited);
  works_.push_back(receive);
  ++awaited_;
  on_added(receive);
}

Work::Owner Receives::take(Work& receive) {
  receive.unlink();
  if (receive.is_awaited) {
    --awaited_;
  } else if (--size_ < limit_) {
    limit_ = 0;
    device_->report(AsyncEvent::Kind::receive_limit_reached, number_);
  }
  return Work::Owner(&receive);
}

void Receives::put_back(Work::Owner receive, Place place) {
  ++(receive->is_awaited ? awaited_ : size_);
  Work& work = *receive.release();
  place == Place::first ? works_.push_front(work) : works_.push_back(work);
  on_added(work);
}

void Receives::set_limit(std::size_t count) {
  if (count > capacity_) {
    throw make_error(Errc::invalid_argument, "set_limit: {} is more than the capacity of {}", count,
                     capacity_);
  }
  limit_ = count;
}

void Receives::disown() noexcept {
  const Entry entry(device_->loop());
  limit_ = 0;
  destroyed_ = true;
  device_->for_each_queue([this](Queue& queue) {
    if (&queue.receives() == this) {
      queue.enter_error("its shared receive queue was destroyed");
    }
  });
  while (take() != nullptr) {
  }
}

}  // namespace verbline::detail
