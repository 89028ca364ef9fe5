#pragma once

#include <cstddef>

#include "net/tls_session.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail::tcp {

/// The outcome of one read from a link's stream of bytes.
struct ReadResult {
  std::size_t size = 0;
  /// Whether nothing more can be read until the socket is readable again.
  bool is_drained = false;
  /// Whether the stream has ended. `error` is then the `errno` of the cause, or zero.
  bool has_ended = false;
  int error = 0;
};

/// Reads TLS records from a socket, many with each system call, and decrypts them.
class RecordReader {
 public:
  /// `tls` must outlive the reader.
  explicit RecordReader(TlsSession& tls);

  /// Fills `first` and then `second`, with at most one system call. The CPU writes to both, so they
  /// must not fault. A record that fails its check ends the stream with `EBADMSG`.
  ReadResult read(int socket, MutableBytes first, MutableBytes second) noexcept;

  /// These two functions are as in `Link`.
  [[nodiscard]] bool has_trimmable_memory() const noexcept { return has_trimmable_memory_; }
  void trim() noexcept;

 private:
  [[nodiscard]] bool has_input() const noexcept { return !input_.empty() || tls_->has_plaintext(); }
  std::size_t decrypt_into(MutableBytes first, MutableBytes second) noexcept;

  TlsSession* tls_;
  Mapping buffer_;
  /// The bytes of `buffer_` that the session has not taken yet.
  Bytes input_;
  bool has_trimmable_memory_ = false;
};

}  // namespace verbline::detail::tcp
