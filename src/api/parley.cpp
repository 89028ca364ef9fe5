#include "api/parley.hpp"

#include <poll.h>

#include <utility>

#include "async/fd_wait.hpp"
#include "backends/shm/unix_socket.hpp"
#include "backends/tcp/tcp_link.hpp"
#include "backends/tcp/tcp_socket.hpp"

namespace verbline::detail {
void Parley::send(Bytes body, const Fd& file) const {
  const Preamble preamble{.size = static_cast<std::uint16_t>(body.size())};
  Encoder message;
  message.bytes(bytes_of(preamble));
  message.bytes(body);
  if (!shm::send_with_file(socket_, message.view(), file) && errno != EPIPE &&
      errno != ECONNRESET) {
    throw system_error("sending a handshake");
  }
}

Task<> Parley::receive() {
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
  if (preamble.size > largest_body) {
    throw make_error(Errc::protocol_error, "the peer sent a handshake of {} bytes", preamble.size);
  }
  body_.resize(preamble.size);
  co_await read_exactly(body_);
}

Task<> Parley::read_exactly(MutableBytes space) {
  while (!space.empty()) {
    const ssize_t got = shm::receive_with_file(socket_, space, file_);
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

bool Parley::has_hung_up() const noexcept {
  pollfd watch{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  return ::poll(&watch, 1, 0) > 0;
}

Wire Parley::into_network(const Party& party, Transports own, const Introduction& peer,
                          const std::string& obstacle, VerbsAttempt& verbs) {
  const bool has_tcp = own.contains(Transport::tcp) && peer.transports.contains(Transport::tcp);
  if (kind_ != Transport::tcp || (!verbs.is_alive() && !has_tcp)) {
    throw no_common_transport(own, peer.transports, obstacle, verbs.obstacle());
  }
  Wire wire;
  wire.place = to_string(tcp::remote_address(socket_));
  wire.reason = "shm is not used: " + obstacle;
  // A false pid could only end this very connection.
  if (same_id(party.place.pid_space_id, peer.place.pid_space_id)) {
    wire.process = Process::open(static_cast<pid_t>(peer.pid));
  }
  if (verbs.is_alive()) {
    wire.link = verbs.finish(std::move(socket_));
    return wire;
  }
  if (!verbs.obstacle().empty()) {
    wire.reason += "; verbs is not used: " + verbs.obstacle();
    loop_->log().write(LogLevel::warning, "the connection to {} falls back from verbs to tcp: {}",
                       wire.place, verbs.obstacle());
  }
  wire.link = std::make_unique<tcp::TcpLink>(std::move(socket_), party.keep_alive);
  return wire;
}

Wire Parley::into_shm(std::unique_ptr<shm::ShmLink> link, Fd side_socket) {
  Fd socket = side_socket ? std::move(side_socket) : std::move(socket_);
  const pid_t pid = shm::peer_credentials(socket).pid;
  Wire wire;
  wire.place = pid != 0 ? fmt::format("process {}", pid) : "a process on this host";
  wire.reason = "both sides are on one host" + link->open(std::move(socket));
  wire.process = link->process();
  wire.link = std::move(link);
  return wire;
}

}  // namespace verbline::detail
