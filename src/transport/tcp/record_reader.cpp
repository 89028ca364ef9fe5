#include "transport/tcp/record_reader.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "transport/link.hpp"

namespace verbline::detail::tcp {
namespace {

constexpr std::size_t ciphertext_size = 256 * kib;

}  // namespace

RecordReader::RecordReader(TlsSession& tls)
    : tls_(&tls), buffer_(Mapping::anonymous(ciphertext_size)) {}

ReadResult RecordReader::read(int socket, MutableBytes first, MutableBytes second) noexcept {
  bool emptied_socket = false;
  // The input that is left may be only the start of a record. Returning nothing must mean that the
  // socket has been read, because the link then reports its end.
  std::size_t size = decrypt_into(first, second);
  if (size == 0 && !tls_->has_failed()) {
    const ssize_t got = ::recv(socket, buffer_.data(), ciphertext_size, MSG_DONTWAIT);
    if (got <= 0) {
      const int cause = got < 0 ? errno : 0;
      return {.is_drained = cause != EINTR,
              .has_ended = cause != EAGAIN && cause != EINTR,
              .error = cause};
    }
    input_ = {buffer_.data(), static_cast<std::size_t>(got)};
    emptied_socket = input_.size() < ciphertext_size;
    has_trimmable_memory_ |= input_.size() > idle_slack;
    size = decrypt_into(first, second);
  }
  // The records before a bad record are delivered first.
  if (tls_->has_failed()) [[unlikely]] {
    return {.size = size, .has_ended = size == 0, .error = tls_->was_ended_by_peer() ? 0 : EBADMSG};
  }
  return {.size = size, .is_drained = emptied_socket && !has_input()};
}

std::size_t RecordReader::decrypt_into(MutableBytes first, MutableBytes second) noexcept {
  std::size_t size = 0;
  while (size < first.size() + second.size() && has_input() && !tls_->has_failed()) {
    size += tls_->read(
        input_, size < first.size() ? first.subspan(size) : second.subspan(size - first.size()));
  }
  return size;
}

void RecordReader::trim() noexcept {
  if (std::exchange(has_trimmable_memory_, false) && input_.empty()) {
    buffer_.discard();
  }
}

}  // namespace verbline::detail::tcp
