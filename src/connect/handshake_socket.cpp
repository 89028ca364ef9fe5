#include "connect/handshake_socket.hpp"

#include <poll.h>

#include <utility>

#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"
#include "runtime/fd_wait.hpp"
#include "transport/tcp/tcp_link.hpp"

namespace verbline::detail {
void HandshakeSocket::send(Bytes body, const Fd& file) const {
  const Preamble preamble{.size = static_cast<std::uint16_t>(body.size())};
  Encoder message;
  message.bytes(bytes_of(preamble));
  message.bytes(body);
  if (!send_with_file(socket_, message.view(), file) && errno != EPIPE && errno != ECONNRESET) {
    throw system_error("sending a handshake");
  }
}

Task<> HandshakeSocket::receive() {
  file_ = Fd();
  Preamble preamble;
  co_await read_exactly(mutable_bytes_of(preamble));
  if (preamble.magic != Preamble::verbline) {
    throw make_error(Errc::protocol_error, "the peer is not Verbline: it began with '{}'",
                     printable(text_of(bytes_of(preamble))));
  }
  if (preamble.version != wire_version) {
    // So that the peer can name both versions too.
    send({}, Fd());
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

EstablishedLink HandshakeSocket::into_network(const LocalInfo& local_info, Transports own,
                                              const PeerInfo& peer,
                                              const std::string& unavailable_reason,
                                              VerbsAttempt& verbs) {
  const bool has_tcp = own.contains(Transport::tcp) && peer.transports.contains(Transport::tcp);
  if (kind_ != Transport::tcp || (!verbs.is_alive() && !has_tcp)) {
    throw no_common_transport(own, peer.transports, unavailable_reason, verbs.unavailable_reason());
  }
  EstablishedLink established_link;
  established_link.place = to_string(detail::remote_address(socket_));
  established_link.reason = "shm is not used: " + unavailable_reason;
  // A false pid could only end this very connection.
  if (same_id(local_info.place.pid_space_id, peer.place.pid_space_id)) {
    established_link.process = Process::open(static_cast<pid_t>(peer.pid));
  }
  if (verbs.is_alive()) {
    established_link.link = verbs.finish(std::move(socket_));
    return established_link;
  }
  if (!verbs.unavailable_reason().empty()) {
    established_link.reason += "; verbs is not used: " + verbs.unavailable_reason();
    loop_->log().write(LogLevel::warning, "the connection to {} falls back from verbs to tcp: {}",
                       established_link.place, verbs.unavailable_reason());
  }
  established_link.link = std::make_unique<tcp::TcpLink>(std::move(socket_), local_info.keep_alive);
  return established_link;
}

EstablishedLink HandshakeSocket::into_shm(std::unique_ptr<shm::ShmLink> link, Fd side_socket) {
  Fd socket = side_socket ? std::move(side_socket) : std::move(socket_);
  const pid_t pid = peer_credentials(socket).pid;
  EstablishedLink established_link;
  established_link.place = pid != 0 ? fmt::format("process {}", pid) : "a process on this host";
  established_link.reason = "both sides are on one host" + link->open(std::move(socket));
  established_link.process = link->process();
  established_link.link = std::move(link);
  return established_link;
}

}  // namespace verbline::detail
