#include "transport/shm/bounce_initiator.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "transport/link.hpp"
#include "transport/shm/doorbell.hpp"
#include "util/copy.hpp"
#include "util/cpu.hpp"

namespace verbline::detail::shm {
namespace {

/// How long to wait for a peer that is polling to accept a request, for a peer that had to be
/// woken, and for a peer that has accepted to make progress.
constexpr std::chrono::microseconds accept_timeout(5);
constexpr std::chrono::microseconds wake_timeout(60);
constexpr std::chrono::microseconds stall_timeout(100);

/// The kernel copies less than this sooner than a peer wakes.
constexpr std::size_t min_size_to_await_waking = 256 * kib;

/// A write copies no more than this into the bounce buffer until the peer has accepted.
constexpr std::size_t max_unaccepted = 4 * bounce_step;

constexpr unsigned looks_per_clock_read = 16;

}  // namespace

/// One request, from the initiator's side.
class BounceInitiator::Request {
 public:
  Request(BounceInitiator& initiator, const Transfer& transfer, const RangeList& local) noexcept
      : shared_(&initiator.segment_->own_request()),
        buffer_(initiator.segment_->own_bounce_buffer().data()),
        writes_(transfer.direction == Direction::to_peer),
        size_(local.bytes()),
        start_(std::exchange(initiator.next_start_, initiator.next_start_ + size_)),
        local_(local.ranges()) {}

  void post(const Transfer& transfer, const RangeList& remote) noexcept {
    if (writes_) {
      step();
    }
    constexpr auto relaxed = std::memory_order_relaxed;
    for (std::size_t index = remote.ranges().size(); index-- != 0;) {
      shared_->ranges[index].address.store(address_of(remote.ranges()[index].iov_base), relaxed);
      shared_->ranges[index].size.store(remote.ranges()[index].iov_len, relaxed);
    }
    shared_->key.store(transfer.remote.key, relaxed);
    shared_->flags.store(
        (writes_ ? BounceRequest::writes : 0) | (transfer.streams ? BounceRequest::streams : 0),
        relaxed);
    shared_->size.store(size_, relaxed);
    shared_->state.store((start_ * BounceRequest::phases) + BounceRequest::posted,
                         std::memory_order_release);
  }

  /// Copies one step if there are bytes or room for it. Returns whether either side has advanced.
  bool step() noexcept {
    const std::size_t peer_before = peer_done_;
    if (own_done_ == limit()) {
      read_peer_position();
    }
    const std::size_t end = std::min(limit(), round_up(own_done_ + 1, bounce_step));
    if (own_done_ == end) {
      return peer_done_ != peer_before;
    }
    while (own_done_ != end) {
      const MutableBytes part = next_local(end - own_done_);
      std::byte* bounced = buffer_ + (own_done_ % bounce_size);
      writes_ ? copy_bytes(bounced, part) : copy_bytes(part.data(), {bounced, part.size()});
      own_done_ += part.size();
    }
    // A read that fits in the buffer never waits for room.
    if (writes_ || size_ > bounce_size) {
      shared_->initiator_position.store(start_ + own_done_, std::memory_order_release);
    }
    return true;
  }

  /// Ends the request. Returns whether the peer may still be copying.
  bool cancel() noexcept {
    return shared_->state.exchange(0) % BounceRequest::phases == BounceRequest::accepted;
  }

  [[nodiscard]] std::uint64_t phase() const noexcept {
    return shared_->state.load(std::memory_order_relaxed) % BounceRequest::phases;
  }

  /// The bytes that have reached their destination.
  [[nodiscard]] std::size_t arrived() const noexcept { return std::min(own_done_, peer_done_); }
  [[nodiscard]] bool is_complete() const noexcept { return arrived() == size_; }

 private:
  /// How far this side may copy.
  [[nodiscard]] std::size_t limit() const noexcept {
    return writes_ ? std::min(size_, peer_done_ == 0 ? max_unaccepted : peer_done_ + bounce_size)
                   : peer_done_;
  }

  void read_peer_position() noexcept {
    const std::uint64_t position = shared_->owner_position.load(std::memory_order_acquire);
    peer_done_ = std::clamp(position, start_ + peer_done_, start_ + size_) - start_;
  }

  MutableBytes next_local(std::size_t limit) noexcept {
    const iovec range = local_.front();
    if (offset_ == 0 && local_.size() > 1) {
      prefetch_start(local_[1].iov_base, local_[1].iov_len);
    }
    const MutableBytes part(static_cast<std::byte*>(range.iov_base) + offset_,
                            std::min(limit, range.iov_len - offset_));
    offset_ += part.size();
    if (offset_ == range.iov_len) {
      local_ = local_.subspan(1);
      offset_ = 0;
    }
    return part;
  }

  BounceRequest* shared_;
  std::byte* buffer_;
  bool writes_;
  std::size_t size_;
  std::uint64_t start_;
  std::size_t own_done_ = 0;
  std::size_t peer_done_ = 0;
  /// The local bytes that have not been copied begin at `offset_` in the first of these ranges.
  std::span<const iovec> local_;
  std::size_t offset_ = 0;
};

void BounceInitiator::copy(const Transfer& transfer, RangeList& local, RangeList& remote) noexcept {
  Word& sleep = segment_->peer().sleep;
  const bool was_asleep = (sleep.load(std::memory_order_relaxed) & wake_for_frames) != 0 &&
                          send_doorbell_if_asleep(sleep, socket_, wake_for_frames);
  if (was_asleep && local.bytes() < min_size_to_await_waking) {
    return;
  }
  has_trimmable_memory_ |= local.bytes() > idle_slack;
  server_->forget_checks();
  Request request(*this, transfer, local);
  request.post(transfer, remote);

  Clock::time_point idle_since;
  for (unsigned idle_looks = 0; !request.is_complete();) {
    const bool has_advanced = request.step();
    server_->step();
    if (has_advanced) {
      idle_looks = 0;
      continue;
    }
    relax();
    if (++idle_looks % looks_per_clock_read != 0) {
      continue;
    }
    const Clock::time_point now = Clock::now();
    idle_since = idle_looks == looks_per_clock_read ? now : idle_since;
    const std::uint64_t phase = request.phase();
    const auto accept_within = was_asleep ? wake_timeout : accept_timeout;
    if (phase == BounceRequest::declined ||
        now - idle_since > (phase == BounceRequest::posted ? accept_within : stall_timeout)) {
      if (request.cancel()) {
        keys_->stop_bounce();
      }
      break;
    }
  }
  local.split(request.arrived());
  remote.split(request.arrived());
}

void BounceInitiator::trim() noexcept {
  if (std::exchange(has_trimmable_memory_, false)) {
    discard_shared(segment_->own_bounce_buffer());
  }
}

}  // namespace verbline::detail::shm
