#include "connect/handshake_socket.hpp"

#include <poll.h>

#include <array>
#include <utility>
#include <verbline/combinators.hpp>

#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"
#include "runtime/fd_wait.hpp"

namespace verbline::detail {
namespace {

using Step = TlsSession::Step;

/// The most that a peer may send in the whole handshake.
constexpr std::size_t max_received = 48 * kib;

/// The longest record of a handshake, and the most ciphertext of one step.
constexpr std::size_t max_record = 8 * kib;

bool is_tls_header(Bytes header) noexcept {
  constexpr std::byte change_cipher_spec{20};
  constexpr std::byte application_data{23};
  return header[0] >= change_cipher_spec && header[0] <= application_data &&
         header[1] == std::byte{3};
}

bool has_event(const Fd& socket, short events) noexcept {
  pollfd watch{.fd = socket.get(), .events = events, .revents = 0};
  return ::poll(&watch, 1, 0) > 0;
}

Error not_verbline(Bytes start) {
  return make_error(Errc::protocol_error, "the peer is not Verbline: it began with '{}'",
                    printable(text_of(start)));
}

Error oversized_handshake(std::size_t size) {
  return make_error(Errc::protocol_error, "the peer sent a handshake of {} bytes", size);
}

/// Calls `write` with space at the end of `bytes`, and keeps what it has used.
template <class Write>
auto append_to(std::vector<std::byte>& bytes, const Write& write) {
  std::array<std::byte, max_record> buffer;  // NOLINT(*-member-init)
  MutableBytes space = buffer;
  const auto result = write(space);
  bytes.insert(bytes.end(), buffer.data(), space.data());
  return result;
}

}  // namespace

Error try_again(std::string_view reason) {
  return {std::make_error_code(std::errc::resource_unavailable_try_again), std::string(reason)};
}

bool is_try_again(const Error& error) noexcept {
  return error.code() == std::make_error_code(std::errc::resource_unavailable_try_again);
}

Task<> HandshakeSocket::connect(Identity identity, Digest key) {
  tls_ = std::make_unique<TlsSession>(to_string(identity), key);
  const Step step = co_await advance_tls();
  if (step == Step::done) {
    is_secure_ = true;
    co_return;
  }
  if (!tls_->was_ended_by_peer()) {
    throw make_error(Errc::protocol_error,
                     "the peer cannot prove that it knows the key or secret: TLS: {}",
                     tls_->failure());
  }
  // A Verbline server gives its reason after its alert.
  const Result<void> reason = co_await as_result(read_record());
  if (!reason && reason.error().code() != Errc::peer_lost) {
    throw Error(reason.error());
  }
  throw tls_failure();
}

Task<> HandshakeSocket::check_version() {
  Preamble preamble;
  send_in_clear(bytes_of(preamble));
  co_await read_exactly(mutable_bytes_of(preamble));
  check_preamble(preamble);
}

Task<Identity> HandshakeSocket::read_identity() {
  // A client that says nothing costs no session.
  co_await read_record();
  tls_ = std::make_unique<TlsSession>();
  const Step step = co_await advance_tls();
  if (step != Step::needs_key) {
    flush();
    throw tls_failure();
  }
  try {
    co_return Identity::parse(tls_->identity());
  } catch (const Error& error) {
    if (error.code() == Errc::version_mismatch) {
      const Preamble own;
      send_in_clear(bytes_of(own));
    }
    throw;
  }
}

Task<> HandshakeSocket::accept(Digest key) {
  tls_->set_key(key);
  has_shown_key_ = true;
  const Step step = co_await advance_tls();
  if (step == Step::done) {
    is_secure_ = true;
    co_return;
  }
  has_shown_key_ = false;
  if (tls_->has_wrong_key()) {
    // The alert leaves with the refusal.
    throw plain_error(Errc::access_denied);
  }
  flush();
  throw tls_failure();
}

Task<TlsSession::Step> HandshakeSocket::advance_tls() {
  const auto take_step = [this](MutableBytes& space) { return tls_->handshake(input_, space); };
  Step step = append_to(unsent_, take_step);
  while (step == Step::needs_input) {
    flush();
    co_await read_record();
    step = append_to(unsent_, take_step);
  }
  co_return step;
}

Error HandshakeSocket::tls_failure() const {
  return make_error(Errc::protocol_error, "the peer's TLS handshake failed: {}", tls_->failure());
}

void HandshakeSocket::refuse_in_clear(Errc code, std::string_view reason) noexcept {
  try {
    send_in_clear(with_preamble(AuthReply{.refusal = code, .reason = std::string(reason)}).view());
  } catch (const std::exception&) {
    // The client then sees only that the connection ends.
    unsent_.clear();
  }
}

void HandshakeSocket::send_in_clear(Bytes bytes) {
  unsent_.insert(unsent_.end(), bytes.begin(), bytes.end());
  flush();
}

void HandshakeSocket::send_encrypted(Bytes plain, const Fd& file) {
  if (!append_to(unsent_, [&](MutableBytes& space) { return tls_->write(plain, space); })) {
    throw tls_failure();
  }
  flush(file);
}

void HandshakeSocket::flush(const Fd& file) {
  if (unsent_.empty()) {
    return;
  }
  last_sent_ = Clock::now();
  const bool is_sent = send_with_file(socket_, unsent_, file);
  unsent_.clear();
  if (!is_sent && errno != EPIPE && errno != ECONNRESET) {
    throw system_error("sending a handshake");
  }
}

Task<> HandshakeSocket::recv_body() {
  file_ = Fd();
  Preamble preamble;
  co_await read_decrypted(mutable_bytes_of(preamble));
  check_preamble(preamble);
  body_.resize(preamble.size);
  co_await read_decrypted(body_);
  has_message_ = true;
}

void HandshakeSocket::check_preamble(const Preamble& preamble) {
  if (preamble.magic != Preamble::verbline) {
    throw not_verbline(bytes_of(preamble));
  }
  if (preamble.version != wire_version) {
    throw version_mismatch(preamble.version);
  }
  if (preamble.size > max_body) {
    throw oversized_handshake(preamble.size);
  }
}

Task<> HandshakeSocket::read_decrypted(MutableBytes space) {
  while (!space.empty()) {
    const std::size_t got = tls_->read(input_, space);
    if (tls_->has_failed()) {
      throw tls_->was_ended_by_peer()
          ? make_error(Errc::peer_lost, "the peer ended TLS during the handshake")
          : tls_failure();
    }
    space = space.subspan(got);
    if (got == 0) {
      co_await read_record();
    }
  }
}

Task<> HandshakeSocket::read_record() {
  input_ = {};
  record_.resize(tls_header_size);
  co_await read_exactly(record_);
  if (text_of(record_).starts_with("VBLN") && !(is_server() && has_message_)) {
    co_await read_clear_message();
  }
  if (!is_tls_header(record_)) {
    throw received_ == tls_header_size
        ? not_verbline(record_)
        : make_error(Errc::protocol_error, "the peer sent something that is no TLS record");
  }
  const std::size_t size =
      (std::to_integer<std::size_t>(record_[3]) << 8U) | std::to_integer<std::size_t>(record_[4]);
  if (size > max_record || received_ + size > max_received) {
    throw oversized_handshake(received_ + size);
  }
  record_.resize(tls_header_size + size);
  co_await read_exactly(MutableBytes(record_).subspan(tls_header_size));
  input_ = record_;
}

Task<> HandshakeSocket::read_clear_message() {
  record_.resize(sizeof(Preamble));
  co_await read_exactly(MutableBytes(record_).subspan(tls_header_size));
  const auto preamble = value_of<Preamble>(record_);
  if (is_server()) {
    // The empty message lets the peer name both versions too.
    const Preamble own;
    send_in_clear(bytes_of(own));
    check_preamble(preamble);
    throw make_error(Errc::protocol_error, "the peer did not begin with TLS");
  }
  check_preamble(preamble);
  body_.resize(preamble.size);
  co_await read_exactly(body_);
  AuthReply reply;
  decode_body(reply);
  if (reply.refusal == Errc::timed_out) {
    throw try_again("the peer dropped this side for being slow to answer");
  }
  // Anyone on the path could have written the reason, so a server with the key gives none this way.
  if (reply.refusal == no_error || is_secure_) {
    throw make_error(Errc::protocol_error, "the peer answered without TLS");
  }
  throw Error(reply.refusal, reply.reason);
}

Task<> HandshakeSocket::read_exactly(MutableBytes space) {
  Loop* loop = co_await own_loop();
  while (!space.empty()) {
    const ssize_t got = receive_with_file(socket_, space, file_);
    if (got > 0) {
      space = space.subspan(static_cast<std::size_t>(got));
      received_ += static_cast<std::size_t>(got);
      continue;
    }
    if (got == 0 || errno == ECONNRESET) {
      throw make_error(Errc::peer_lost, "the peer hung up during the handshake");
    }
    if (errno != EAGAIN && errno != EINTR) {
      throw make_error(Errc::peer_lost, "the handshake failed: {}", errno_text());
    }
    if (timeout_ && Clock::now() - last_sent_ >= *timeout_) {
      throw make_error(Errc::timed_out, "the peer did not answer within {} ms", timeout_->count());
    }
    is_waiting_ = true;
    if (timeout_) {
      co_await when_any(until_readable(*loop, socket_.get()), sleep_until(last_sent_ + *timeout_));
    } else {
      co_await until_readable(*loop, socket_.get());
    }
    is_waiting_ = false;
  }
}

bool HandshakeSocket::has_waited_for(Clock::duration limit) const noexcept {
  return is_waiting_ && Clock::now() - last_sent_ >= limit && !has_event(socket_, POLLIN);
}

Digest HandshakeSocket::upgrade_token() const {
  return tls_->export_secret("EXPORTER-verbline-upgrade");
}

Session HandshakeSocket::session_with(const PeerInfo& peer) const {
  return {.digest = tls_->export_secret("EXPORTER-verbline-session"),
          .peer_worker_id = peer.worker_id,
          .peer = {.notices = (peer.capabilities & capability::notices) != 0,
                   .half_close = (peer.capabilities & capability::half_close) != 0}};
}

std::optional<LoopbackPorts> HandshakeSocket::loopback_ports() const {
  if (kind_ == SocketKind::local) {
    return std::nullopt;
  }
  const IpAddress own = local_address(socket_);
  const IpAddress peer = remote_address(socket_);
  if (!peer.is_loopback() && !peer.is_same_host(own)) {
    return std::nullopt;
  }
  return is_server() ? LoopbackPorts{peer.port, own.port} : LoopbackPorts{own.port, peer.port};
}

bool HandshakeSocket::has_hung_up() const noexcept { return has_event(socket_, POLLRDHUP); }

}  // namespace verbline::detail
