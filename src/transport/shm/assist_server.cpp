#include "transport/shm/assist_server.hpp"

#include <algorithm>
#include <utility>

#include "transport/mapped_key_sequences.hpp"
#include "transport/shm/range_list.hpp"
#include "util/cpu.hpp"

namespace verbline::detail::shm {
namespace {

/// How often `poll` looks for the initiator's progress before it returns to the loop: a few
/// microseconds.
constexpr int max_idle_looks = 128;

}  // namespace

AssistServer::AssistServer(const Loop& loop, const Segment& segment,
                           std::shared_ptr<ShmKeys> keys) noexcept
    : loop_(&loop),
      request_(&segment.peer_request()),
      buffer_(segment.peer_bounce_buffer().data()),
      keys_(std::move(keys)) {}

bool AssistServer::serve(bool waits) noexcept {
  const std::uint64_t state = request_->state.load(std::memory_order_acquire);
  if (state % AssistRequest::phases == AssistRequest::posted) {
    if (!accept(state)) {
      return false;
    }
  } else if (state != state_ || done_ == size_) {
    finished_ = state;
    return false;
  }
  const std::uint64_t before = done_;
  // The progress thread leaves the copy to the initiator, since the program is using its core.
  if (loop_->held_by_progress_thread() ||
      !keys_->with_memory(key_,
                          [&](const ShmKeys::Exposed& memory) { return copy(memory, waits); })) {
    decline(state_);
  } else if (done_ == size_) {
    finished_ = state_;
  }
  return done_ != before;
}

bool AssistServer::accept(std::uint64_t state) noexcept {
  state_ = state - AssistRequest::posted + AssistRequest::accepted;
  if (!request_->state.compare_exchange_strong(state, state_)) {
    state_ = done_ = size_ = 0;
    return false;
  }
  // If the initiator cancels now, these words may be of its next request. No byte moves then,
  // because each copy checks the state.
  key_ = request_->key.load(std::memory_order_relaxed);
  kind_ = static_cast<AssistRequest::Kind>(request_->kind.load(std::memory_order_relaxed));
  size_ = std::min<std::uint64_t>(request_->size.load(std::memory_order_relaxed), max_bulk_copy);
  done_ = 0;
  next_range_ = 0;
  range_ = {};
  return true;
}

void AssistServer::decline(std::uint64_t state) noexcept {
  done_ = size_;
  request_->state.compare_exchange_strong(
      state, state - AssistRequest::accepted + AssistRequest::declined);
}

MutableBytes AssistServer::range_at(std::size_t index, Buffer memory) const noexcept {
  if (index >= max_kernel_ranges) {
    return {};
  }
  const AssistRequest::Range& range = request_->owner_ranges[index];
  const std::uint64_t address = range.address.load(std::memory_order_relaxed);
  const std::uint64_t size = range.size.load(std::memory_order_relaxed);
  if (memory.scattered != nullptr) {
    return memory.scattered->contains(address, size)
               ? MutableBytes(static_cast<std::byte*>(remote_range(address, size).iov_base), size)
               : MutableBytes();
  }
  const std::uint64_t offset = address - address_of(memory.data);
  return end_of(offset, size) <= memory.size ? MutableBytes(memory.data + offset, size)
                                             : MutableBytes();
}

bool AssistServer::copy(const ShmKeys::Exposed& memory, bool waits) noexcept {
  switch (kind_) {
    case AssistRequest::Kind::bounce_read:
      return allows(memory.rights, Access::read) && !memory.buffer.may_fault && prepare_rseq() &&
             fill_bounce_buffer(memory.buffer, waits);
    case AssistRequest::Kind::kernel_read:
      return allows(memory.rights, Access::read) &&
             copy_with_kernel(memory.buffer, Direction::to_peer);
    case AssistRequest::Kind::kernel_write:
      return allows(memory.rights, Access::write) &&
             copy_with_kernel(memory.buffer, Direction::from_peer);
  }
  return false;
}

bool AssistServer::copy_with_kernel(Buffer memory, Direction direction) noexcept {
  RangeList local;
  RangeList remote;
  for (std::size_t index = 0; index < max_kernel_ranges && local.bytes() < size_; ++index) {
    const MutableBytes range = range_at(index, memory);
    if (range.empty()) {
      return false;
    }
    local.add(local_range(range));
    // A prefetch cannot fault, and the prefetches of all ranges miss the TLB in parallel.
    prefetch_start(range.data(), range.size());
  }
  for (std::size_t index = 0; index < max_kernel_ranges && remote.bytes() < size_; ++index) {
    const AssistRequest::Range& range = request_->initiator_ranges[index];
    remote.add(remote_range(range.address.load(std::memory_order_relaxed),
                            std::min(range.size.load(std::memory_order_relaxed), size_)));
  }
  if (local.bytes() != size_ || remote.bytes() != size_ ||
      keys_->assist_copy(direction, state_, local.ranges(), remote.ranges()) !=
          TransferResult::moved) {
    return false;
  }
  done_ = size_;
  // If the request has been cancelled, this is no further than the start of the next request, for
  // which it so shows no progress.
  request_->owner_position.store(start() + done_, std::memory_order_release);
  return true;
}

bool AssistServer::fill_bounce_buffer(Buffer memory, bool waits) noexcept {
  std::uint64_t room_end = 0;
  for (int idle_looks = 0; done_ != size_;) {
    if (room_end <= done_) {
      const std::uint64_t position = request_->initiator_position.load(std::memory_order_acquire);
      room_end = std::min(size_, std::max(position, start()) - start() + bounce_size);
    }
    if (room_end > done_) {
      idle_looks = 0;
      const std::uint64_t end = std::min(room_end, round_up(done_ + 1, bounce_step));
      if (!keys_->is_open(key_) || !stores_.run(end - done_, [&](bool streams) {
            return fill_up_to(end, memory, streams);
          })) {
        return false;
      }
    } else if (!waits || ++idle_looks == max_idle_looks) {
      break;
    } else {
      relax();
    }
  }
  return true;
}

bool AssistServer::fill_up_to(std::uint64_t end, Buffer memory, bool streams) noexcept {
  const MappedKey key = keys_->assist_key(state_);
  MappedCopier copier(key, streams);
  while (done_ != end) {
    if (range_.empty()) {
      range_ = range_at(next_range_++, memory);
    }
    const std::size_t count = std::min(range_.size(), end - done_);
    if (count == 0 || !copier.copy(buffer_ + (done_ % bounce_size), range_.data(), count)) {
      return false;
    }
    range_ = range_.subspan(count);
    done_ += count;
  }
  copier.finish();
  const std::uint64_t position = start() + done_;
  return key.copy_word<std::uint64_t>(reinterpret_cast<std::byte*>(&request_->owner_position),
                                      bytes_of(position).data());
}

}  // namespace verbline::detail::shm
