#include "qp/soft/response_queue.hpp"

namespace verbline::detail {

using soft::FrameType;

void ResponseQueue::add(const Result& result) {
  if (results_.size() == soft::max_fetches) {
    violation("it has more than {} reads and atomics unanswered", soft::max_fetches);
  }
  results_.push_back(result);
  ++executed_;
}

void ResponseQueue::set_nak(FrameType type, std::uint8_t flags) noexcept {
  resume_due_ = credit_due_ = false;
  nak_ = frame(type, executed_, 0, flags);
}

void ResponseQueue::drop_results() noexcept {
  if (!results_.empty()) {
    executed_ = results_.front().request;
    results_.clear();
    source_.stop();
  }
}

MkeyStatus ResponseQueue::send_results(QpLink& link, const QpKeyScope& scope) {
  while (!results_.empty()) {
    const Result& result = results_.front();
    if (result.old) {
      const Bytes old = bytes_of(*result.old);
      if (!link.tx_queue().put(frame(FrameType::result, result.request, old.size()), old)) {
        break;
      }
    } else {
      if (source_.remaining() == 0) {
        source_.start(scope, result.range);
      }
      if (!link.send_from<1>(source_, FrameType::result, result.request)) {
        return source_.status();
      }
    }
    if (source_.remaining() == 0) {
      acked_ = results_.pop_front().request + 1;
    }
  }
  return MkeyStatus::none;
}

void ResponseQueue::send_acks(TxQueue& tx_queue, RecvCredits& credits) {
  if (nak_) {
    if (!tx_queue.put(*nak_)) {
      return;
    }
    nak_.reset();
    acked_ = executed_;
  }
  if (acked_ != executed_ && tx_queue.put_latest(frame(FrameType::ack, executed_))) {
    acked_ = executed_;
  }
  if ((resume_due_ || credit_due_) &&
      tx_queue.put(frame(resume_due_ ? FrameType::resume : FrameType::credit, credits.count(), 0,
                         resume_due_ ? resume_flags_ : 0))) {
    resume_due_ = credit_due_ = false;
    credits.stop_waiting();
  }
}

}  // namespace verbline::detail
