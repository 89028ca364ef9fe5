#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <verbline/detail/requests.hpp>

#include "endpoint/frames.hpp"
#include "transport/direct_access.hpp"

// A large message between two processes that can reach each other's memory. Both may copy: the
// receiver claims pieces from the front and the sender from the back, through one shared word,
// until they meet. The receiver never depends on the sender, and takes over a piece that stalls.

namespace verbline::detail {

/// The receiver's part.
class RndvGet : NonMovable {
 public:
  enum class Step : std::uint8_t { copied, waiting, complete, revoked, failed };

  /// `buffers` have room for `length` bytes.
  RndvGet(DirectAccess& direct, RemoteKey source, std::span<const MutableBytes> buffers,
          std::uint64_t length) noexcept
      : direct_(&direct), source_(source), buffers_(buffers), length_(length), end_(length) {}

  /// Once it returns, the sender does not touch the buffer.
  ~RndvGet() { end_put_assist(); }

  /// Opens the buffer to the sender. The key is zero if that is not possible.
  RemoteKey start_put_assist();

  /// Copies one piece at most.
  Step step() noexcept;

  /// Ends the sender's help, and returns whether any of the message may have landed.
  [[nodiscard]] bool stop() noexcept;

 private:
  Step step_together() noexcept;
  Step copy(std::size_t limit) noexcept;
  void end_put_assist() noexcept;

  DirectAccess* direct_;
  RemoteKey source_;
  std::span<const MutableBytes> buffers_;
  std::uint64_t length_;
  /// This side has copied up to `landed_`, and has to reach `end_`.
  std::uint64_t landed_ = 0;
  std::uint64_t end_;
  Cursor cursor_;
  std::uint64_t own_key_ = 0;
  Clock::time_point takeover_at_;
  bool was_cut_short_ = false;
  bool has_ended_put_assist_ = false;
};

/// The sender's part: copies one piece of `message` to `target`. Returns false when no more can be.
bool rndv_put(DirectAccess& direct, Bytes message, RemoteKey target) noexcept;

}  // namespace verbline::detail
