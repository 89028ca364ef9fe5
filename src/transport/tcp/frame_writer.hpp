#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <vector>

#include "net/tls_session.hpp"
#include "transport/link.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail::tcp {

inline constexpr std::size_t max_frame = 256 * kib;

/// A batch takes no more frames once it has reached its limit, which varies between these two
/// sizes. A long write costs the kernel less for each byte, but leaves more to copy if the socket
/// is full.
inline constexpr std::size_t small_batch = 256 * kib;
inline constexpr std::size_t large_batch = 1 * mib;

/// Gathers frames into one write. Headers and small payloads are copied into a staging buffer, and
/// large payloads are written from the sender's memory. Bytes that the socket does not accept are
/// copied, so that no buffer is borrowed for longer than one flush. That copy costs little, since a
/// sender with a full socket has to wait anyway.
///
/// With TLS, the batch is encrypted when it is flushed, so that many small frames share a record.
class FrameWriter {
 public:
  /// `tls` encrypts the stream, unless it is null. It must outlive the writer.
  explicit FrameWriter(TlsSession* tls);

  std::byte* reserve() noexcept;
  void commit(FrameHeader header);
  bool gather(FrameHeader header, std::span<const Bytes> parts);

  /// Returns true if everything has been written. After a socket error, it always returns false.
  bool flush(int socket) noexcept;

  [[nodiscard]] bool is_empty() const noexcept { return size_ == 0; }
  [[nodiscard]] bool is_blocked() const noexcept { return blocked_; }

  /// These two functions are as in `Link`.
  [[nodiscard]] bool has_trimmable_memory() const noexcept { return has_trimmable_memory_; }
  void trim() noexcept;

  /// The `errno` of the write that failed, or zero.
  [[nodiscard]] int error() const noexcept { return error_; }

 private:
  [[nodiscard]] bool has_room() const noexcept;
  /// How much of the end of a part is not copied to the staging buffer.
  [[nodiscard]] std::size_t borrowed_size(std::size_t size) const noexcept;
  /// Adds filler frames if the kernel would otherwise copy the last part very slowly.
  void avoid_slow_offset(FrameHeader header, std::span<const Bytes> parts);
  void append_staged(std::size_t size);
  void stage(Bytes bytes);
  void keep_unwritten(std::size_t written) noexcept;

  /// Encrypts the batch, and writes the ciphertext as it grows. The ciphertext that is left becomes
  /// the batch. Returns false if encrypting fails.
  bool encrypt_batch(int socket) noexcept;

  /// The staging buffer, followed by the buffer for ciphertext and for bytes that the socket did
  /// not accept.
  Mapping memory_;
  TlsSession* tls_;
  std::size_t limit_;
  std::size_t staged_ = 0;
  std::vector<iovec> batch_;
  std::size_t size_ = 0;
  bool blocked_ = false;
  bool has_trimmable_memory_ = false;
  int error_ = 0;
};

}  // namespace verbline::detail::tcp
