#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <vector>

#include "transport/link.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail::tcp {

inline constexpr std::size_t max_frame = 256 * kib;

/// A batch takes no more frames once it has reached its limit, which lies between these. Long
/// writes cost the kernel less a byte, but more of them is left to copy when the socket is full.
inline constexpr std::size_t small_batch = 256 * kib;
inline constexpr std::size_t large_batch = 1 * mib;

/// Gathers frames into one write. Headers and small payloads are copied together, and large ones
/// are written from where they lie. What the socket does not take is copied, so that no buffer is
/// borrowed for longer than one flush; a sender whose socket is full has the time.
class FrameWriter {
 public:
  FrameWriter();

  std::byte* reserve() noexcept;
  void commit(FrameHeader header);
  bool gather(FrameHeader header, std::span<const Bytes> parts);

  /// Returns true if nothing is left. After an error of the socket that is never so.
  bool flush(int socket) noexcept;

  [[nodiscard]] bool is_empty() const noexcept { return size_ == 0; }
  [[nodiscard]] bool is_blocked() const noexcept { return blocked_; }

  /// These are as in `Link`.
  [[nodiscard]] bool has_trimmable_memory() const noexcept { return has_trimmable_memory_; }
  void trim() noexcept;

  /// The `errno` of the write that failed, or zero.
  [[nodiscard]] int error() const noexcept { return error_; }

 private:
  [[nodiscard]] bool has_room() const noexcept;
  void append_staged(std::size_t size);
  void stage(Bytes bytes);
  void keep_unwritten(std::size_t written) noexcept;

  /// Its first part stages, and the rest holds what was left unwritten.
  Mapping memory_;
  std::size_t limit_ = small_batch;
  std::size_t staged_ = 0;
  std::vector<iovec> batch_;
  std::size_t size_ = 0;
  bool blocked_ = false;
  bool has_trimmable_memory_ = false;
  int error_ = 0;
};

}  // namespace verbline::detail::tcp
