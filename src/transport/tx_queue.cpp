#include "transport/tx_queue.hpp"

#include "util/copy.hpp"

namespace verbline::detail {

void TxQueue::control(FrameHeader header, Bytes payload) {
  if (sealed_ || generation_.forked()) {
    return;
  }
  header.size = static_cast<std::uint32_t>(payload.size());
  if (waiting_.empty() && link_->put(header, payload)) {
    count(header);
    return;
  }
  Control frame{.header = header};
  copy_bytes(frame.payload.data(), payload);
  waiting_.push_back(frame);
  refused_ = true;
}

void TxQueue::close() noexcept {
  sealed_ = true;
  link_ = nullptr;
  waiting_.clear();
}

void TxQueue::begin_round() {
  while (!waiting_.empty()) {
    const Control& frame = waiting_.front();
    if (!link_->put(frame.header, Bytes(frame.payload).first(frame.header.size))) {
      break;
    }
    count(waiting_.pop_front().header);
  }
  refused_ = !waiting_.empty();
}

bool TxQueue::gather(FrameHeader header, std::span<const Bytes> parts) {
  if (!is_open()) {
    return false;
  }
  refused_ = !link_->gather(header, parts);
  if (!refused_) {
    count(header);
  }
  return !refused_;
}

std::byte* TxQueue::reserve(std::size_t size) {
  if (!is_open()) {
    return nullptr;
  }
  std::byte* space = link_->reserve(size);
  refused_ = space == nullptr;
  return space;
}

void TxQueue::commit(FrameHeader header) {
  link_->commit(header);
  count(header);
}

}  // namespace verbline::detail
