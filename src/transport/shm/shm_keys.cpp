#include "transport/shm/shm_keys.hpp"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "util/iovec.hpp"
#include "util/os/barrier.hpp"
#include "util/os/rseq.hpp"

namespace verbline::detail::shm {
namespace {

using namespace std::chrono_literals;

// A key consists of a serial number, a bit for its `Use`, and the index of its entry. No key is
// ever reused.
constexpr std::uint64_t mapped_bit = key_count;
constexpr std::uint64_t serial_step = 2 * key_count;

constexpr std::size_t index_of(std::uint64_t key) noexcept { return key % key_count; }

/// A kernel copy for an assist request publishes this. It names entry 0, so it is not a key.
constexpr std::uint64_t assist_marker = serial_step;

/// Paces a wait for the peer's copy, which usually ends within microseconds. It spins first, and
/// then sleeps.
class Pacer {
 public:
  [[nodiscard]] auto waited() const noexcept { return std::chrono::steady_clock::now() - began_; }

  /// Returns true when the wait has become long enough to check the state of the peer's thread.
  [[nodiscard]] bool pause() const noexcept {
    if (waited() < 100us) {
      return false;
    }
    // Sleep, because the peer may need this core.
    std::this_thread::sleep_for(50us);
    return true;
  }

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace

ShmKeys::ShmKeys(std::shared_ptr<const Segment> segment, std::shared_ptr<const Process> peer,
                 int socket, bool barriers)
    : segment_(std::move(segment)),
      peer_(std::move(peer)),
      socket_(socket),
      barriers_(barriers),
      copy_error_(probe()),
      has_probed_(copy_error_ == 0) {}

int ShmKeys::probe() const noexcept {
  const Capabilities& capabilities = segment_->peer().capabilities;
  std::uint64_t pid = 0;
  const iovec local = local_range(bytes_of(pid));
  const iovec remote = remote_range(capabilities.probe_address.load(), sizeof pid);
  if (::process_vm_readv(peer_->pid(), &local, 1, &remote, 1, 0) < 0) {
    return errno;
  }
  return pid == capabilities.pid.load() ? 0 : EFAULT;
}

bool ShmKeys::has_peer_left_segment() const noexcept { return has_probed_ && probe() == EFAULT; }

std::uint64_t ShmKeys::open_key(Use use, Buffer buffer, Access rights) {
  const std::lock_guard lock(mutex_);
  if (closed_ || (free_.empty() && open_.size() == key_count)) {
    return 0;
  }
  if (free_.empty()) {
    open_.emplace_back();
    free_.reserve(open_.capacity());  // So that closing a key cannot fail.
    free_.push_back(static_cast<std::uint32_t>(open_.size() - 1));
  }
  const std::uint32_t index = free_.back();
  free_.pop_back();
  serial_ += serial_step;
  const std::uint64_t key = serial_ | (use == Use::mapped ? mapped_bit : 0) | index;
  open_[index] = {.key = key, .buffer = buffer, .rights = rights};
  has_opened_mapped_key_ |= use == Use::mapped;
  segment_->own_keys()[index].store(key, std::memory_order_release);
  return key;
}

void ShmKeys::close_key(std::uint64_t key) noexcept {
  if (is_defunct() || generation_.forked()) {
    return;
  }
  // The entry is cleared before the mutex is taken, so that `with_memory` lets go of the mutex.
  const std::size_t index = index_of(key);
  std::uint64_t expected = key;
  segment_->own_keys()[index].compare_exchange_strong(expected, 0);
  {
    const std::lock_guard lock(mutex_);
    if (open_[index].key == key) {
      open_[index] = {};
      free_.push_back(static_cast<std::uint32_t>(index));
    }
  }
  fence((key & mapped_bit) != 0);
  stop_kernel_copy(key);
  if (const AccessHazard access{segment_->peer().in_use.mapped_key.load()};
      access.entry() == index) {
    stop_mapped_access(access);
  }
}

void ShmKeys::close_all() noexcept {
  if (generation_.forked()) {
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    if (open_.size() == 1) {
      defunct_.store(true);
      return;
    }
    KeyTable& table = segment_->own_keys();
    table[0].store(1);
    for (std::size_t index = 1; index < open_.size(); ++index) {
      open_[index] = {};
      table[index].store(0);
    }
  }
  // Another thread may have cleared an entry without having fenced yet.
  fence(has_opened_mapped_key_);
  const KeysInUse& in_use = segment_->peer().in_use;
  if (const std::uint64_t key = in_use.kernel_key.load(); key != 0) {
    stop_kernel_copy(key);
  }
  if (const AccessHazard access{in_use.mapped_key.load()}; access.word != 0) {
    stop_mapped_access(access);
  }
  defunct_.store(true);
}

void ShmKeys::fence(bool against_mapped_copies) const noexcept {
  if (against_mapped_copies && barriers_) {
    heavy_barrier();
  } else {
    full_barrier();
  }
}

void ShmKeys::stop_kernel_copy(std::uint64_t key) const noexcept {
  KeysInUse& in_use = segment_->peer().in_use;
  if (in_use.kernel_key.load() != key) [[likely]] {
    return;
  }
  const auto thread = static_cast<pid_t>(in_use.thread.load());
  // If that copy has already ended, this may make the next copy fail, which is then retried.
  std::atomic_ref(in_use.ranges[0].iov_len).store(SIZE_MAX);
  const Pacer pacer;
  while (in_use.kernel_key.load() == key &&
         !(pacer.pause() && (peer_->is_halted(thread) || has_peer_left_segment()))) {
  }
}

void ShmKeys::stop_mapped_access(AccessHazard access) const noexcept {
  const Word& hazard = segment_->peer().in_use.mapped_key;
  const Pacer pacer;
  // If this thread is running on the initiator's CPU, the initiator has been taken off that CPU.
  while (hazard.load() == access.word && std::cmp_not_equal(::sched_getcpu(), access.cpu())) {
    if (!pacer.pause()) {
      continue;
    }
    if (peer_->has_exited() || peer_->is_blocked(access.thread())) {
      return;
    }
    // The kernel reports a preempted thread as running, so the only way to be sure is to run on its
    // CPU. If a cpuset forbids that, keep waiting, but only for a thread that is runnable.
    if (pacer.waited() > 500us &&
        (preempt_cpu(access.cpu()) || peer_->is_halted(access.thread()))) {
      return;
    }
  }
}

Word& ShmKeys::own_counter(std::uint64_t key) noexcept {
  return segment_->own_counters()[index_of(key)];
}

Word& ShmKeys::peer_counter(std::uint64_t key) noexcept {
  return segment_->peer_counters()[index_of(key)];
}

bool ShmKeys::peer_has_closed() const noexcept { return segment_->peer_keys()[0].load() != 0; }

MappedKey ShmKeys::mapped_key(std::uint64_t key) noexcept {
  return {key, index_of(key), segment_->peer_keys()[index_of(key)],
          segment_->own().in_use.mapped_key, barriers_ && (key & mapped_bit) != 0};
}

// The hazard of an assist request names entry 0, which is not a key.
MappedKey ShmKeys::assist_key(std::uint64_t accepted) const noexcept {
  return {accepted, 0, segment_->peer_request().state, segment_->own().in_use.mapped_key,
          barriers_};
}

TransferResult ShmKeys::assist_copy(Direction direction, std::uint64_t accepted,
                                    std::span<const iovec> local,
                                    std::span<const iovec> remote) noexcept {
  return copy_if_permitted(
      {.entry = &segment_->peer_request().state, .value = accepted, .key = assist_marker},
      direction, local, remote);
}

void ShmKeys::stop_assist(AssistRequest::Kind kind) const noexcept {
  if (kind != AssistRequest::Kind::bounce_read) {
    fence(false);
    stop_kernel_copy(assist_marker);
    return;
  }
  fence(true);
  if (const AccessHazard access{segment_->peer().in_use.mapped_key.load()};
      access.word != 0 && access.entry() == 0) {
    stop_mapped_access(access);
  }
}

bool ShmKeys::is_peer_alive() noexcept {
  // No pid is reused, and no exec ends, sooner than this.
  constexpr auto validity = 20us;
  const auto now = std::chrono::steady_clock::now();
  if (now - seen_alive_at_ < validity) {
    return true;
  }
  // A peer that died or called exec has not closed its keys, and its pid may now belong to another
  // program.
  std::array<pollfd, 2> watches{{{.fd = peer_->exit_fd(), .events = POLLIN, .revents = 0},
                                 {.fd = socket_, .events = POLLRDHUP, .revents = 0}}};
  if (::poll(watches.data(), watches.size(), 0) != 0) {
    return false;
  }
  seen_alive_at_ = now;
  return true;
}

TransferResult ShmKeys::copy(Direction direction, std::uint64_t key, std::span<const iovec> local,
                             std::span<const iovec> remote) noexcept {
  return copy_if_permitted(
      {.entry = &segment_->peer_keys()[index_of(key)], .value = key, .key = key}, direction, local,
      remote);
}

TransferResult ShmKeys::copy_if_permitted(CopyPermit permit, Direction direction,
                                          std::span<const iovec> local,
                                          std::span<const iovec> remote) noexcept {
  // A retry is needed when the owner, while closing another key, has invalidated this copy's
  // ranges.
  constexpr int max_attempts = 8;
  KeysInUse& in_use = segment_->own().in_use;
  const auto call = direction == Direction::to_peer ? ::process_vm_writev : ::process_vm_readv;
  ssize_t size = 0;
  for (const iovec& range : local) {
    size += static_cast<ssize_t>(range.iov_len);
  }
  for (int attempt = 0; attempt < max_attempts && can_copy() && is_peer_alive(); ++attempt) {
    std::ranges::copy(remote, in_use.ranges.begin());
    in_use.thread.store(static_cast<std::uint64_t>(this_thread_id()), std::memory_order_relaxed);
    in_use.kernel_key.store(permit.key);
    if (permit.entry->load() != permit.value) {
      in_use.kernel_key.store(0, std::memory_order_release);
      return peer_has_closed() ? TransferResult::failed : TransferResult::revoked;
    }
    const ssize_t moved =
        call(peer_->pid(), local.data(), local.size(), in_use.ranges.data(), remote.size(), 0);
    in_use.kernel_key.store(0, std::memory_order_release);
    if (moved == size) {
      return TransferResult::moved;
    }
    if (moved > 0) {
      return TransferResult::cut_short;
    }
    if (moved < 0 && (errno == EPERM || errno == ENOSYS)) {
      copy_error_ = errno;
    }
    if (moved == 0 || errno != EINVAL) {
      break;
    }
  }
  return TransferResult::failed;
}

}  // namespace verbline::detail::shm
