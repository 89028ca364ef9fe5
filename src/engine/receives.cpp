#include "engine/receives.hpp"

#include "engine/queue.hpp"
#include "engine/responder.hpp"

namespace verbline::detail {

void Receives::post(std::span<const ReceiveWorkRequest> requests) {
  for (const ReceiveWorkRequest& request : requests) {
    check_buffer_count(request.buffers, max_buffers_);
  }
  if (requests.size() > capacity_ - std::min(size_, capacity_)) {
    throw make_error(Errc::queue_full, "the receive queue holds {} of {} requests, and {} came",
                     size_, capacity_, requests.size());
  }
  for (const ReceiveWorkRequest& request : requests) {
    works_.push_back(*Work::create(request).release());
    ++size_;
  }
  feed_starved();
}

void Receives::post(AwaitedReceive& awaited) {
  check_buffer_count(awaited.buffers, max_buffers_);
  works_.push_back(tie_to_awaiter(Work::create(ReceiveWorkRequest(awaited.buffers)), awaited));
  feed_starved();
}

Work::Owner Receives::take() {
  Work::Owner oldest = take_first(works_);
  if (oldest != nullptr && !oldest->is_awaited && --size_ < limit_) {
    limit_ = 0;
    device_->report(AsyncEvent::Kind::receive_limit_reached, number_);
  }
  return oldest;
}

void Receives::put_back(Work::Owner receive) noexcept {
  size_ += receive->is_awaited ? 0U : 1U;
  works_.push_front(*receive.release());
  feed_starved();
}

void Receives::await_receive(Responder& responder) noexcept { starved_.push_back(responder); }

void Receives::feed_starved() noexcept {
  while (Responder* responder = starved_.pop_front()) {
    responder->resume();
  }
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
  device_->for_each_queue([this](Queue& queue) {
    if (&queue.receives() == this) {
      queue.enter_error("its shared receive queue was destroyed");
    }
  });
  while (take() != nullptr) {
  }
}

}  // namespace verbline::detail
