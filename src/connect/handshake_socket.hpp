#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>
#include <verbline/task.hpp>

#include "connect/credentials.hpp"
#include "connect/handshake.hpp"
#include "net/tls_session.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail {

/// The longest message of a handshake. It has room for private data, a queue pair's descriptor, an
/// offer and the failures of all transports together.
inline constexpr std::uint16_t max_body = 4096;

/// Precedes each message of a handshake. Its layout is the same in every wire version.
struct Preamble {
  static constexpr std::uint32_t verbline = 0x4e4c4256;  // "VBLN"

  std::uint32_t magic = verbline;
  std::uint16_t version = wire_version;
  std::uint16_t size = 0;
};

/// The failure of a handshake that the server has dropped to make room, or because the client was
/// slow. The client should connect again.
Error try_again(std::string_view reason);
bool is_try_again(const Error& error) noexcept;

/// Runs the TLS handshake on a socket, and then sends and receives the messages of Verbline's
/// handshake within TLS. It reads no byte past the end of a record, because a link may take the
/// socket over after the last message. It belongs to no loop, so it may change threads between
/// calls.
///
/// Its tasks fail with `peer_lost`, `protocol_error` or `version_mismatch`, or with a refusal.
class HandshakeSocket {
 public:
  HandshakeSocket(Fd socket, SocketKind kind, LinkParams::Role role) noexcept
      : socket_(std::move(socket)), kind_(kind), role_(role) {}

  [[nodiscard]] const Fd& fd() const noexcept { return socket_; }
  [[nodiscard]] SocketKind kind() const noexcept { return kind_; }
  Fd release() noexcept { return std::move(socket_); }
  std::unique_ptr<TlsSession> release_tls() noexcept {
    tls_->trim();
    return std::move(tls_);
  }

  // For a client

  /// Ends when the server has proved that it has `key`. The client's last message of the TLS
  /// handshake waits for the first `send`.
  Task<> connect(Identity identity, Digest key);

  /// Asks for the server's wire version instead of making a handshake. Succeeds if it is the same.
  Task<> check_version();

  // For a server

  /// Reads the client's first message of the TLS handshake.
  Task<Identity> read_identity();

  /// Completes the TLS handshake. Fails with `access_denied` if the client has another key.
  Task<> accept(Digest key);

  /// Refuses a client with a message that needs no key.
  void refuse_in_clear(Errc code, std::string_view reason) noexcept;

  /// Makes a wait fail with `timed_out` if the peer's answer is still incomplete this long after
  /// this side's last message. An answer that this side is late to read is in time.
  void set_timeout(std::chrono::milliseconds timeout) noexcept { timeout_ = timeout; }

  /// Whether this side has been waiting for the peer for `limit`, and has nothing to read.
  [[nodiscard]] bool has_waited_for(Clock::duration limit) const noexcept;

  /// Whether the client has shown, in its first message, that it has the key.
  [[nodiscard]] bool has_shown_key() const noexcept { return has_shown_key_; }

  // For both

  /// Never waits: messages are so small that the socket always has room. If the peer has gone, the
  /// next `recv` reports that. `file` needs a local socket.
  template <class Message>
  void send(const Message& message, const Fd& file = Fd()) {
    send_encrypted(with_preamble(message).view(), file);
  }

  template <class Message>
  Task<> recv(Message& message) {
    co_await recv_body();
    decode_body(message);
  }

  /// The file descriptor that came with the last message, if any did.
  Fd take_file() noexcept { return std::move(file_); }

  /// Identifies the client on the upgrade socket, to which any local process can connect.
  [[nodiscard]] Digest upgrade_token() const;

  /// The session with `peer`. Both sides may send, unless the caller changes that.
  [[nodiscard]] Session session_with(const PeerInfo& peer) const;

  /// For `PeerInfo::loopback`.
  [[nodiscard]] std::optional<LoopbackPorts> loopback_ports() const;

  [[nodiscard]] bool has_received() const noexcept { return received_ != 0; }
  [[nodiscard]] bool has_hung_up() const noexcept;

 private:
  template <class Message>
  static Encoder with_preamble(const Message& message) {
    Encoder body;
    encode(body, message);
    const Preamble preamble{.size = static_cast<std::uint16_t>(body.view().size())};
    Encoder whole;
    whole.bytes(bytes_of(preamble));
    whole.bytes(body.view());
    return whole;
  }

  template <class Message>
  void decode_body(Message& message) const {
    Decoder in(body_);
    decode(in, message);
    if (!in.ok()) {
      throw make_error(Errc::protocol_error, "the peer's handshake is malformed");
    }
  }

  [[nodiscard]] bool is_server() const noexcept { return role_ == LinkParams::Role::server; }

  /// Runs the TLS handshake until it needs something other than input.
  Task<TlsSession::Step> advance_tls();
  [[nodiscard]] Error tls_failure() const;

  void send_encrypted(Bytes plain, const Fd& file);
  void send_in_clear(Bytes bytes);
  void flush(const Fd& file = Fd());

  Task<> recv_body();
  static void check_preamble(const Preamble& preamble);
  Task<> read_decrypted(MutableBytes space);
  Task<> read_record();
  /// Reads the rest of a message that has come in place of a record. It always fails.
  Task<> read_clear_message();
  Task<> read_exactly(MutableBytes space);

  Fd socket_;
  SocketKind kind_;
  LinkParams::Role role_;
  std::unique_ptr<TlsSession> tls_;
  /// The last record that was read, and the part of it that the session has not taken.
  std::vector<std::byte> record_;
  Bytes input_;
  std::vector<std::byte> unsent_;
  std::vector<std::byte> body_;
  Fd file_;
  std::size_t received_ = 0;
  std::optional<std::chrono::milliseconds> timeout_;
  Clock::time_point last_sent_ = Clock::now();
  bool is_waiting_ = false;
  bool has_shown_key_ = false;
  bool is_secure_ = false;
  bool has_message_ = false;
};

}  // namespace verbline::detail
