#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>
#include <verbline/task.hpp>

#include "connect/handshake.hpp"
#include "runtime/loop.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail {

/// The version of the handshake, the frames, and the layout of each transport's shared memory or
/// buffers. Both sides must have the same version.
inline constexpr std::uint16_t wire_version = 3;

/// The longest message of a handshake. It has room for a descriptor with all its addresses.
inline constexpr std::uint16_t max_body = 2048;

/// Precedes each message of a handshake. Its layout is the same in every wire version.
struct Preamble {
  static constexpr std::uint32_t verbline = 0x4e4c4256;  // "VBLN"

  std::uint32_t magic = verbline;
  std::uint16_t version = wire_version;
  std::uint16_t size = 0;
};

/// Sends and receives the messages of one handshake. It reads no byte past the end of a message,
/// because a link may take the socket over after the last message.
class HandshakeSocket {
 public:
  HandshakeSocket(Loop& loop, Fd socket, SocketKind kind) noexcept
      : loop_(&loop), socket_(std::move(socket)), kind_(kind) {}

  [[nodiscard]] const Fd& fd() const noexcept { return socket_; }
  [[nodiscard]] SocketKind kind() const noexcept { return kind_; }
  Fd release() noexcept { return std::move(socket_); }

  /// Never waits: messages are so small that the socket always has room. If the peer has gone, the
  /// next `recv` reports that. `file` needs a local socket.
  template <class Message>
  void send(const Message& message, const Fd& file = Fd()) {
    Encoder body;
    encode(body, message);
    send_body(body.view(), file);
  }

  /// Fails with `peer_lost`, `protocol_error` or `version_mismatch`.
  template <class Message>
  Task<> recv(Message& message) {
    co_await recv_body();
    Decoder in(body_);
    decode(in, message);
    if (!in.ok()) {
      throw make_error(Errc::protocol_error, "the peer's handshake is malformed");
    }
  }

  /// The bodies of all messages so far, sent and received, joined in their order.
  [[nodiscard]] Bytes transcript() const noexcept { return transcript_.view(); }

  /// The file descriptor that came with the last message, if any did.
  Fd take_file() noexcept { return std::move(file_); }

  [[nodiscard]] bool has_hung_up() const noexcept;

 private:
  void send_body(Bytes body, const Fd& file);
  Task<> recv_body();
  Task<> read_exactly(MutableBytes space);

  Loop* loop_;
  Fd socket_;
  SocketKind kind_;
  std::vector<std::byte> body_;
  Encoder transcript_;
  Fd file_;
};

}  // namespace verbline::detail
