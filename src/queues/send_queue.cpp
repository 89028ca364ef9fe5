#include "queues/send_queue.hpp"

namespace verbline::detail {

void SendQueue::check(const WorkRequest::Fields& request) const {
  check_buffer_count(request.local, options_->max_buffers);
  if (!request.options.inline_data) {
    return;
  }
  if (!carries_data(request.opcode)) {
    throw make_error(Errc::invalid_argument, "only sends and writes can be inline, not a {}",
                     to_string(request.opcode));
  }
  const std::uint64_t length = length_of(request.local.list());
  if (length > options_->max_inline) {
    throw make_error(Errc::invalid_argument, "an inline request has {} bytes, and max_inline is {}",
                     length, options_->max_inline);
  }
}

void SendQueue::post(std::span<const WorkRequest> requests) {
  for (const WorkRequest& request : requests) {
    check(request.fields());
  }
  if (requests.size() > options_->send_capacity - taken_) {
    throw make_error(Errc::queue_full,
                     "the send queue has {} of {} places taken, and {} requests came; a place is "
                     "free once its completion, or a later one, has been polled",
                     taken_, options_->send_capacity, requests.size());
  }
  for (const WorkRequest& request : requests) {
    unsent_.push_back(*Work::create(request.fields()).release());
    ++taken_;
  }
}

void SendQueue::post(AwaitedWork& awaited) {
  check(awaited.request.fields());
  unsent_.push_back(tie_to_awaiter(Work::create(awaited.request.fields()), awaited));
}

}  // namespace verbline::detail
