#include "engine/send_queue.hpp"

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
  std::uint64_t length = 0;
  for (const LocalBuffer& buffer : request.local.list()) {
    length += buffer.length;
  }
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
  awaited.work = Work::create(awaited.request.fields()).release();
  awaited.work->is_awaited = true;
  awaited.work->awaiter = &awaited;
  unsent_.push_back(*awaited.work);
}

}  // namespace verbline::detail
