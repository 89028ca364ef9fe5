#include "transport/shm/assist_initiator.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "transport/link.hpp"
#include "transport/shm/doorbell.hpp"
#include "util/cpu.hpp"

namespace verbline::detail::shm {
namespace {

/// How long a read waits for a peer that is polling to accept it, for a peer that had to be woken,
/// and for a peer that has accepted to make progress.
constexpr std::chrono::microseconds accept_timeout(5);
constexpr std::chrono::microseconds wake_timeout(60);
constexpr std::chrono::microseconds stall_timeout(100);

/// Several times what the longest kernel copy should take.
constexpr std::chrono::microseconds kernel_copy_timeout(500);

/// The kernel copies less than this in less time than a peer takes to wake.
constexpr std::size_t min_size_to_await_waking = 256 * kib;

/// Times a spin loop, without reading the clock in every turn.
class IdleTimer {
 public:
  void reset() noexcept { looks_ = 0; }

  /// Pauses. Returns the time since the last `reset`, or zero if it has not read the clock.
  Clock::duration pause() noexcept {
    relax();
    if (++looks_ % looks_per_clock_read != 0) {
      return {};
    }
    const Clock::time_point now = Clock::now();
    since_ = looks_ == looks_per_clock_read ? now : since_;
    return now - since_;
  }

 private:
  static constexpr unsigned looks_per_clock_read = 16;

  Clock::time_point since_;
  unsigned looks_ = 0;
};

void store_ranges(AssistRequest::Ranges& shared, const RangeList& list) noexcept {
  // The peer polls the cache line of the first ranges, so those come last.
  for (std::size_t index = list.ranges().size(); index-- != 0;) {
    const iovec range = list.ranges()[index];
    shared[index].address.store(address_of(range.iov_base), std::memory_order_relaxed);
    shared[index].size.store(range.iov_len, std::memory_order_relaxed);
  }
}

}  // namespace

void AssistInitiator::read_through_bounce_buffer(std::uint64_t key, RangeList& local,
                                                 RangeList& remote) noexcept {
  const Peer peer = wake_peer();
  if (peer == Peer::left_asleep ||
      (peer == Peer::woken && local.bytes() < min_size_to_await_waking)) {
    return;
  }
  has_trimmable_memory_ |= local.bytes() > idle_slack;
  post(AssistRequest::Kind::bounce_read, key, remote);

  const Bytes buffer = segment_->own_bounce_buffer();
  const auto accept_within = peer == Peer::woken ? wake_timeout : accept_timeout;
  std::size_t filled = 0;
  std::size_t done = 0;
  for (IdleTimer timer; done != size_; server_->step()) {
    if (done == filled) {
      filled = std::max(filled, peer_progress());
    }
    if (done != filled) {
      const std::size_t end = std::min(filled, round_up(done + 1, bounce_step));
      local.scatter(buffer.subspan(done % bounce_size, end - done));
      done = end;
      // A read that fits in the buffer never waits for room.
      if (size_ > bounce_size) {
        request_->initiator_position.store(start_ + done, std::memory_order_release);
      }
      timer.reset();
      waking_.note_success();
    } else if (const Clock::duration idle = timer.pause();
               idle != Clock::duration() &&
               (phase() == AssistRequest::declined ||
                idle > (phase() == AssistRequest::posted ? accept_within : stall_timeout))) {
      cancel();
      break;
    }
  }
  remote.split(done);
}

void AssistInitiator::post_kernel_copy(Direction direction, std::uint64_t key,
                                       const RangeList& local, const RangeList& remote) noexcept {
  store_ranges(request_->initiator_ranges, local);
  post(direction == Direction::to_peer ? AssistRequest::Kind::kernel_write
                                       : AssistRequest::Kind::kernel_read,
       key, remote);
  wake_peer();
}

AssistInitiator::Ending AssistInitiator::finish_kernel_copy() noexcept {
  const bool was_finished = peer_progress() == size_;
  for (IdleTimer timer; peer_progress() != size_;) {
    if (phase() != AssistRequest::accepted || timer.pause() > kernel_copy_timeout) {
      return cancel() == AssistRequest::posted ? Ending::untouched : Ending::given_up;
    }
  }
  waking_.note_success();
  return was_finished ? Ending::finished_before_wait : Ending::finished_during_wait;
}

void AssistInitiator::trim() noexcept {
  if (std::exchange(has_trimmable_memory_, false)) {
    discard_shared(segment_->own_bounce_buffer());
  }
}

AssistInitiator::Peer AssistInitiator::wake_peer() noexcept {
  Word& sleep = segment_->peer().sleep;
  if ((sleep.load(std::memory_order_relaxed) & wake_for_frames) == 0) {
    return Peer::polling;
  }
  if (waking_.should_skip()) {
    return Peer::left_asleep;
  }
  // It counts as a failure until the peer has helped.
  waking_.note_failure();
  return send_doorbell_if_asleep(sleep, socket_, wake_for_frames) ? Peer::woken : Peer::polling;
}

void AssistInitiator::post(AssistRequest::Kind kind, std::uint64_t key,
                           const RangeList& remote) noexcept {
  kind_ = kind;
  start_ += std::exchange(size_, remote.bytes());
  store_ranges(request_->owner_ranges, remote);
  request_->key.store(key, std::memory_order_relaxed);
  request_->kind.store(static_cast<std::uint64_t>(kind), std::memory_order_relaxed);
  request_->size.store(size_, std::memory_order_relaxed);
  request_->state.store((start_ * AssistRequest::phases) + AssistRequest::posted,
                        std::memory_order_release);
}

std::uint64_t AssistInitiator::cancel() noexcept {
  const std::uint64_t last_phase = request_->state.exchange(0) % AssistRequest::phases;
  if (last_phase == AssistRequest::accepted) {
    keys_->stop_assist(kind_);
  }
  return last_phase;
}

std::uint64_t AssistInitiator::phase() const noexcept {
  return request_->state.load(std::memory_order_relaxed) % AssistRequest::phases;
}

std::size_t AssistInitiator::peer_progress() const noexcept {
  const std::uint64_t position = request_->owner_position.load(std::memory_order_acquire);
  return std::clamp(position, start_, start_ + size_) - start_;
}

}  // namespace verbline::detail::shm
