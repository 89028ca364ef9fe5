#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/loop.hpp"
#include "transport/shm/shm_keys.hpp"
#include "transport/shm/store_chooser.hpp"

namespace verbline::detail::shm {

/// Each side of a read through the bounce buffer publishes its position after this many bytes.
inline constexpr std::size_t bounce_step = 8 * kib;

/// Serves the peer's assist requests, for memory that this side has exposed. See `AssistInitiator`.
///
/// It checks the key, the rights and the bounds, and touches memory that may fault only through the
/// kernel. It need not say why it declines a request, because the initiator then makes a kernel
/// copy, which finds the cause.
class AssistServer : NonMovable {
 public:
  AssistServer(const Loop& loop, const Segment& segment, std::shared_ptr<ShmKeys> keys) noexcept;

  [[nodiscard]] bool has_work() const noexcept {
    return request_->state.load(std::memory_order_relaxed) != finished_;
  }

  /// Serves the request, and waits briefly for the initiator when that is behind. Returns whether
  /// any bytes have moved.
  bool poll() noexcept { return serve(true); }

  /// The same without waiting, for a caller that has its own request to drive.
  bool step() noexcept { return has_work() && serve(false); }

 private:
  bool serve(bool waits) noexcept;
  bool accept(std::uint64_t state) noexcept;
  void decline(std::uint64_t state) noexcept;
  [[nodiscard]] std::uint64_t start() const noexcept { return state_ / AssistRequest::phases; }
  /// One of the request's ranges. It is empty unless it lies within `memory`.
  [[nodiscard]] MutableBytes range_at(std::size_t index, Buffer memory) const noexcept;

  /// These four return false if the request cannot go on.
  bool copy(const ShmKeys::Exposed& memory, bool waits) noexcept;
  bool copy_with_kernel(Buffer memory, Direction direction) noexcept;
  bool fill_bounce_buffer(Buffer memory, bool waits) noexcept;
  bool fill_up_to(std::uint64_t end, Buffer memory, bool streams) noexcept;

  const Loop* loop_;
  AssistRequest* request_;
  std::byte* buffer_;
  std::shared_ptr<ShmKeys> keys_;
  /// The last state of the peer's request that left nothing to do.
  std::uint64_t finished_ = 0;
  StoreChooser stores_;

  // A private copy of the accepted request
  std::uint64_t state_ = 0;
  std::uint64_t key_ = 0;
  AssistRequest::Kind kind_ = AssistRequest::Kind::bounce_read;
  std::uint64_t size_ = 0;
  std::uint64_t done_ = 0;
  std::size_t next_range_ = 0;
  MutableBytes range_;
};

}  // namespace verbline::detail::shm
