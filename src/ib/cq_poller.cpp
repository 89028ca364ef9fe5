#include "ib/cq_poller.hpp"

#include <algorithm>

#include "ib/ibv_qp.hpp"
#include "util/errors.hpp"

namespace verbline::detail::ib {
namespace {

constexpr std::size_t headroom = 1023;

}  // namespace

CqPoller::CqPoller(CompletionDemux& demux, std::size_t capacity) : demux_(&demux) {
  const IbvContext& ibv = demux.ibv();
  const std::size_t most = ibv.port().max_completions;
  const auto size = static_cast<int>(std::min(std::min(capacity, most) + headroom, most));
  queue_ =
      own<IbvCq>(ibv_create_cq(ibv.context(), size, this, demux.channel(), 0), "ibv_create_cq");
  poll_cost_ = 4;
}

void CqPoller::enlarge(std::size_t count) noexcept {
  needed_ += count;
  const std::size_t most = demux_->ibv().port().max_completions;
  const auto size = static_cast<std::size_t>(queue_->cqe);
  if (needed_ <= size || size >= most) {
    return;
  }
  // Its queue pairs are seldom all full at once, so it is still of use if this fails.
  if (const int error = ibv_resize_cq(queue(), static_cast<int>(std::min(2 * needed_, most)))) {
    demux_->loop().log().write(LogLevel::info, "a completion queue stays at {} entries: {}", size,
                               errno_text(error));
  }
}

std::size_t CqPoller::poll() {
  if (queue_.get_deleter().generation.forked()) [[unlikely]] {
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
    Counters& counters = demux_->ibv().counters();
    Counters::add(counters.receive_completions, receives);
    Counters::add(counters.send_completions, end_ - receives);
  }
  std::size_t delivered = 0;
  for (; next_ < end_; ++delivered) {
    const ibv_wc completion = batch_[next_++];
    demux_->deliver(completion);
  }
  return delivered;
}

std::size_t CqPoller::drain() {
  // More than its size can only have come since this began.
  const auto most = static_cast<std::size_t>(queue_->cqe) + batch_.size();
  std::size_t total = 0;
  for (std::size_t count = 1; count != 0 && total < most; total += count) {
    count = poll();
  }
  return total;
}

void CqPoller::arm(Interest interest) noexcept {
  if (interest > armed_ && !queue_.get_deleter().generation.forked() &&
      ibv_req_notify_cq(queue(), interest == Interest::solicited ? 1 : 0) == 0) {
    armed_ = interest;
  }
}

bool CqPoller::prepare_to_park() {
  arm(interest());
  return false;
}

void CqPoller::on_notification() {
  armed_ = Interest::none;
  wake();
  on_notified();
}

}  // namespace verbline::detail::ib
