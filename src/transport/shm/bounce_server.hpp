#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "memory/copy_policy.hpp"
#include "transport/shm/shm_keys.hpp"

namespace verbline::detail::shm {

/// Each side of a bounce request publishes its position after about this many bytes.
inline constexpr std::size_t bounce_step = 8 * kib;

/// The owner's half of a copy through a bounce buffer: it copies between the peer's bounce buffer
/// and memory that this side has exposed. See `BounceInitiator`.
///
/// It checks the key, the rights and the bounds. It need not say why it declines a request, because
/// the initiator then makes a kernel copy, which finds the cause.
class BounceServer : NonMovable {
 public:
  BounceServer(Loop& loop, const Segment& segment, std::shared_ptr<ShmKeys> keys) noexcept;

  [[nodiscard]] bool has_work() const noexcept {
    return request_->state.load(std::memory_order_relaxed) != finished_;
  }

  /// Serves the request, and waits briefly for the initiator when that is behind. Returns whether
  /// any bytes have moved.
  bool poll() noexcept;

  /// The same without waiting, for a caller that has its own request to drive. Call `forget_checks`
  /// first if the program may have run since the last call.
  bool step() noexcept { return has_work() && serve(false); }
  void forget_checks() noexcept { is_checked_ = false; }

 private:
  bool serve(bool waits) noexcept;
  bool accept(std::uint64_t state) noexcept;
  void decline(std::uint64_t state) noexcept;
  [[nodiscard]] bool may_access(ShmKeys::Exposed& memory) noexcept;
  /// These three return false if the request cannot go on.
  bool copy_available(const ShmKeys::Exposed& memory, bool waits) noexcept;
  bool copy_step(const ShmKeys::Exposed& memory, std::uint64_t end) noexcept;
  bool next_range(const ShmKeys::Exposed& memory) noexcept;

  Loop* loop_;
  BounceRequest* request_;
  std::byte* buffer_;
  std::shared_ptr<ShmKeys> keys_;
  /// The last state of the peer's request that left nothing to do.
  std::uint64_t finished_ = 0;

  // A private copy of the accepted request
  std::uint64_t state_ = 0;
  std::uint64_t key_ = 0;
  std::uint64_t size_ = 0;
  std::uint64_t done_ = 0;
  bool writes_ = false;
  bool streams_ = false;
  std::size_t next_range_ = 0;
  MutableBytes range_;

  /// Whether the request's memory is known not to fault.
  bool is_checked_ = false;
  bool kernel_lacks_queries_ = false;
  CopyPolicy policy_;
};

}  // namespace verbline::detail::shm
