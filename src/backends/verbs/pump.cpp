#include "backends/verbs/pump.hpp"

#include <algorithm>

#include "backends/verbs/rc_pair.hpp"
#include "base/errors.hpp"

namespace verbline::detail::verbs {
namespace {

constexpr std::size_t headroom = 1023;

}  // namespace

Pump::Pump(Dispatcher& dispatcher, std::size_t capacity) : dispatcher_(&dispatcher) {
  const Adapter& adapter = dispatcher.adapter();
  const std::size_t most = adapter.port().max_completions;
  const auto size = static_cast<int>(std::min(std::min(capacity, most) + headroom, most));
  queue_ = own<Cq>(ibv_create_cq(adapter.context(), size, this, dispatcher.channel(), 0),
                   "ibv_create_cq");
  poll_cost_ = 4;
}

void Pump::enlarge(std::size_t count) noexcept {
  needed_ += count;
  const std::size_t most = dispatcher_->adapter().port().max_completions;
  const auto size = static_cast<std::size_t>(queue_->cqe);
  if (needed_ <= size || size >= most) {
    return;
  }
  // Its queue pairs are seldom all full at once, so it is still of use if this fails.
  if (const int error = ibv_resize_cq(queue(), static_cast<int>(std::min(2 * needed_, most)))) {
    dispatcher_->loop().log().write(LogLevel::info, "a completion queue stays at {} entries: {}",
                                    size, errno_text(error));
  }
}

std::size_t Pump::poll() {
  if (queue_.get_deleter().origin.forked()) [[unlikely]] {
    return 0;
  }
  if (next_ == end_) {
    // A queue that fails has an asynchronous event to say so.
    const int count = ibv_poll_cq(queue(), static_cast<int>(batch_.size()), batch_.data());
    if (count <= 0) {
      return 0;
    }
    next_ = 0;
    end_ = static_cast<std::size_t>(count);
    const auto receives =
        static_cast<std::size_t>(std::ranges::count_if(std::span(batch_).first(end_), is_receive));
    Counters& counters = dispatcher_->adapter().counters();
    Counters::add(counters.receive_completions, receives);
    Counters::add(counters.send_completions, end_ - receives);
  }
  std::size_t delivered = 0;
  for (; next_ < end_; ++delivered) {
    const ibv_wc completion = batch_[next_++];
    dispatcher_->deliver(completion);
  }
  return delivered;
}

std::size_t Pump::drain() {
  // More than its size can only have come since this began.
  const auto most = static_cast<std::size_t>(queue_->cqe) + batch_.size();
  std::size_t total = 0;
  for (std::size_t count = 1; count != 0 && total < most; total += count) {
    count = poll();
  }
  return total;
}

void Pump::arm(Interest interest) noexcept {
  if (interest > armed_ && !queue_.get_deleter().origin.forked() &&
      ibv_req_notify_cq(queue(), interest == Interest::solicited ? 1 : 0) == 0) {
    armed_ = interest;
  }
}

bool Pump::prepare_to_park() {
  arm(interest());
  return false;
}

void Pump::on_notification() {
  armed_ = Interest::none;
  wake();
  on_notified();
}

}  // namespace verbline::detail::verbs
