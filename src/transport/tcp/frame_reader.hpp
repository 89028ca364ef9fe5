#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "transport/link.hpp"
#include "transport/tcp/record_reader.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail::tcp {

/// Reads frames from a TCP socket. It parses many frames from each read, and reads large payloads
/// straight into their destination.
class FrameReader {
 public:
  /// `tls` decrypts the stream, unless it is null. It must outlive the reader.
  explicit FrameReader(TlsSession* tls);

  /// As `Link::poll`, but the end of the stream only sets `has_ended`.
  std::size_t poll(int socket, FrameSink& sink);

  /// As `Link::take`. It makes no system call.
  Taken take(const FramePattern& pattern, MutableBytes buffer) noexcept;

  /// Whether the last read emptied the socket, and no frame is waiting to be delivered.
  [[nodiscard]] bool is_drained() const noexcept {
    return socket_drained_ && !paused_ && !ended_in_payload_;
  }
  void note_readable() noexcept { socket_drained_ = false; }

  /// Whether the peer may be holding bytes back until those that have been read are acknowledged.
  /// It is true once for each read. See `SendBurst`.
  bool take_ack_request() noexcept { return is_in_burst_ && std::exchange(has_read_, false); }
  [[nodiscard]] bool is_in_burst() const noexcept { return is_in_burst_; }
  [[nodiscard]] bool has_short_frames() const noexcept { return expect_large_ == 0; }

  /// These two functions are as in `Link`.
  [[nodiscard]] bool has_trimmable_memory() const noexcept {
    return has_trimmable_memory_ || (records_ && records_->has_trimmable_memory());
  }
  void trim() noexcept;

  [[nodiscard]] bool has_ended() const noexcept { return ended_; }

  /// The `errno` of the read that ended the stream, or zero.
  [[nodiscard]] int error() const noexcept { return error_; }

 private:
  std::size_t parse(FrameSink& sink);
  std::size_t read(int socket, FrameSink& sink);

  Mapping buffer_;
  std::optional<RecordReader> records_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  /// How much of the last frame's payload is still to come.
  std::size_t payload_left_ = 0;
  /// Counts down the small frames after each large frame. Until it reaches zero, the next frame is
  /// likely to be large too, so reads are kept short, to avoid copying its payload through the
  /// buffer.
  unsigned expect_large_ = 0;
  bool paused_ = false;
  /// Whether the last frame had `mark::in_burst`.
  bool is_in_burst_ = false;
  bool has_read_ = false;
  bool socket_drained_ = false;
  /// The last read ended inside a payload's destination. The cause may be a memory fault, which
  /// only the next read reports.
  bool ended_in_payload_ = false;
  bool ended_ = false;
  bool has_trimmable_memory_ = false;
  int error_ = 0;
};

}  // namespace verbline::detail::tcp
