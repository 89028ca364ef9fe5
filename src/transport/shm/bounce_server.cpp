#include "transport/shm/bounce_server.hpp"

#include <algorithm>
#include <utility>

#include "transport/mapped_key_sequences.hpp"
#include "util/cpu.hpp"

namespace verbline::detail::shm {
namespace {

/// How often `poll` looks for the initiator's progress before it returns to the loop: a few
/// microseconds.
constexpr int max_idle_looks = 128;

}  // namespace

BounceServer::BounceServer(Loop& loop, const Segment& segment,
                           std::shared_ptr<ShmKeys> keys) noexcept
    : loop_(&loop),
      request_(&segment.peer_request()),
      buffer_(segment.peer_bounce_buffer().data()),
      keys_(std::move(keys)),
      policy_(loop, CopyPolicy::grant_budget) {}

bool BounceServer::poll() noexcept {
  forget_checks();
  return serve(true);
}

bool BounceServer::serve(bool waits) noexcept {
  const std::uint64_t state = request_->state.load(std::memory_order_acquire);
  if (state % BounceRequest::phases == BounceRequest::posted) {
    if (!accept(state)) {
      return false;
    }
  } else if (state != state_ || done_ == size_) {
    finished_ = state;
    return false;
  }
  const std::uint64_t before = done_;
  // The progress thread leaves the copy to the initiator, since the program is using its core, and
  // could unmap the memory at any moment.
  if (loop_->held_by_progress_thread() || !prepare_rseq() ||
      !keys_->with_memory(key_, [&](ShmKeys::Exposed& memory) {
        return may_access(memory) && copy_available(memory, waits);
      })) {
    decline(state_);
  } else if (done_ == size_) {
    finished_ = state_;
  }
  return done_ != before;
}

bool BounceServer::accept(std::uint64_t state) noexcept {
  state_ = state - BounceRequest::posted + BounceRequest::accepted;
  if (!request_->state.compare_exchange_strong(state, state_)) {
    state_ = done_ = size_ = 0;
    return false;
  }
  // If the initiator cancels now, these words may be of its next request. No byte moves then,
  // because each copy checks the state.
  key_ = request_->key.load(std::memory_order_relaxed);
  const std::uint64_t flags = request_->flags.load(std::memory_order_relaxed);
  writes_ = (flags & BounceRequest::writes) != 0;
  streams_ = writes_ && (flags & BounceRequest::streams) != 0;
  size_ = std::min<std::uint64_t>(request_->size.load(std::memory_order_relaxed), max_bulk_copy);
  done_ = 0;
  next_range_ = 0;
  range_ = {};
  is_checked_ = false;
  return true;
}

void BounceServer::decline(std::uint64_t state) noexcept {
  done_ = size_;
  request_->state.compare_exchange_strong(
      state, state - BounceRequest::accepted + BounceRequest::declined);
}

bool BounceServer::may_access(ShmKeys::Exposed& memory) noexcept {
  if (!allows(memory.rights, writes_ ? Access::write : Access::read)) {
    return false;
  }
  if (is_checked_ || !memory.buffer.may_fault) {
    return true;
  }
  // A kernel copy never crashes the owner, so ask again whenever the program has run. An old kernel
  // has to list all mappings for that, which is too slow to do so often.
  const Bytes bytes(memory.buffer.data, memory.buffer.size);
  if (kernel_lacks_queries_) {
    is_checked_ =
        !policy_.needs_check(bytes, memory.mapping_info, {.size = UINT64_MAX, .writes = writes_});
  } else {
    const SafeAccess access = loop_->memory_map().safe_access_to(bytes);
    kernel_lacks_queries_ = access.was_scanned;
    is_checked_ = writes_ ? access.write : access.read;
  }
  return is_checked_;
}

bool BounceServer::copy_available(const ShmKeys::Exposed& memory, bool waits) noexcept {
  const std::uint64_t start = state_ / BounceRequest::phases;
  // A fence follows each step with streaming stores.
  const std::size_t step = streams_ ? 4 * bounce_step : bounce_step;
  std::uint64_t available = 0;
  for (int idle_looks = 0; done_ != size_;) {
    if (available <= done_) {
      const std::uint64_t position = request_->initiator_position.load(std::memory_order_acquire);
      available = std::min(size_, std::max(position, start) - start + (writes_ ? 0 : bounce_size));
    }
    if (available > done_) {
      idle_looks = 0;
      if (!keys_->is_open(key_) ||
          !copy_step(memory, std::min(available, round_up(done_ + 1, step)))) {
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

bool BounceServer::copy_step(const ShmKeys::Exposed& memory, std::uint64_t end) noexcept {
  const MappedKey key = keys_->bounce_key(state_);
  MappedCopier copier(key, streams_);
  while (done_ != end) {
    if (range_.empty() && !next_range(memory)) {
      return false;
    }
    const std::size_t count = std::min(range_.size(), end - done_);
    std::byte* bounced = buffer_ + (done_ % bounce_size);
    if (!(writes_ ? copier.copy(range_.data(), bounced, count)
                  : copier.copy(bounced, range_.data(), count))) {
      return false;
    }
    range_ = range_.subspan(count);
    done_ += count;
  }
  copier.finish();
  const std::uint64_t position = (state_ / BounceRequest::phases) + done_;
  return key.copy_word<std::uint64_t>(reinterpret_cast<std::byte*>(&request_->owner_position),
                                      bytes_of(position).data());
}

bool BounceServer::next_range(const ShmKeys::Exposed& memory) noexcept {
  const auto range_at = [&](std::size_t index) -> MutableBytes {
    if (index >= request_->ranges.size()) {
      return {};
    }
    const BounceRequest::Range& range = request_->ranges[index];
    const std::uint64_t offset =
        range.address.load(std::memory_order_relaxed) - address_of(memory.buffer.data);
    const std::uint64_t size = range.size.load(std::memory_order_relaxed);
    return end_of(offset, size) <= memory.buffer.size
               ? MutableBytes(memory.buffer.data + offset, size)
               : MutableBytes();
  };
  range_ = range_at(next_range_++);
  if (done_ + range_.size() < size_ && !streams_) {
    const MutableBytes next = range_at(next_range_);
    prefetch_start(next.data(), next.size());
  }
  return !range_.empty();
}

}  // namespace verbline::detail::shm
