#include "connect/handshake_socket.hpp"

#include <poll.h>

#include <utility>

#include "net/unix_socket.hpp"
#include "runtime/fd_wait.hpp"

namespace verbline::detail {

void HandshakeSocket::send_body(Bytes body, const Fd& file) {
  transcript_.bytes(body);
  const Preamble preamble{.size = static_cast<std::uint16_t>(body.size())};
  Encoder message;
  message.bytes(bytes_of(preamble));
  message.bytes(body);
  if (!send_with_file(socket_, message.view(), file) && errno != EPIPE && errno != ECONNRESET) {
    throw system_error("sending a handshake");
  }
}

Task<> HandshakeSocket::recv_body() {
  file_ = Fd();
  Preamble preamble;
  co_await read_exactly(mutable_bytes_of(preamble));
  if (preamble.magic != Preamble::verbline) {
    throw make_error(Errc::protocol_error, "the peer is not Verbline: it began with '{}'",
                     printable(text_of(bytes_of(preamble))));
  }
  if (preamble.version != wire_version) {
    // The empty message lets the peer name both versions too.
    send_body({}, Fd());
    throw make_error(
        Errc::version_mismatch,
        "the peer speaks wire version {}, and this side {}; both need the same release of Verbline",
        preamble.version, wire_version);
  }
  if (preamble.size > max_body) {
    throw make_error(Errc::protocol_error, "the peer sent a handshake of {} bytes", preamble.size);
  }
  body_.resize(preamble.size);
  co_await read_exactly(body_);
  transcript_.bytes(body_);
}

Task<> HandshakeSocket::read_exactly(MutableBytes space) {
  while (!space.empty()) {
    const ssize_t got = receive_with_file(socket_, space, file_);
    if (got > 0) {
      space = space.subspan(static_cast<std::size_t>(got));
    } else if (got == 0 || errno == ECONNRESET) {
      throw make_error(Errc::peer_lost, "the peer hung up during the handshake");
    } else if (errno == EAGAIN || errno == EINTR) {
      co_await until_readable(*loop_, socket_.get());
    } else {
      throw make_error(Errc::peer_lost, "the handshake failed: {}", errno_text());
    }
  }
}

bool HandshakeSocket::has_hung_up() const noexcept {
  pollfd watch{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  return ::poll(&watch, 1, 0) > 0;
}

}  // namespace verbline::detail
