#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>
#include <verbline/task.hpp>

#include "connect/handshake.hpp"
#include "connect/verbs_attempt.hpp"
#include "runtime/loop.hpp"
#include "transport/shm/shm_link.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail {

/// Covers the handshake, the frames and the layout of a segment.
inline constexpr std::uint16_t wire_version = 2;

/// The longest message of a handshake. It has room for a descriptor with all its addresses.
inline constexpr std::uint16_t max_body = 2048;

/// What precedes each message of a handshake, in every version.
struct Preamble {
  static constexpr std::uint32_t verbline = 0x4e4c4256;  // "VBLN"

  std::uint32_t magic = verbline;
  std::uint16_t version = wire_version;
  std::uint16_t size = 0;
};

/// The socket of a handshake. It reads no byte past a message, since frames follow the last.
class HandshakeSocket {
 public:
  /// `socket` is a Unix one for shm.
  HandshakeSocket(Loop& loop, Fd socket, Transport kind) noexcept
      : loop_(&loop), socket_(std::move(socket)), kind_(kind) {}

  [[nodiscard]] const Fd& socket() const noexcept { return socket_; }
  [[nodiscard]] Transport kind() const noexcept { return kind_; }

  /// A message is so small that the socket always has room. If the peer has gone, the next `recv`
  /// says so.
  template <class Message>
  void send(const Message& message, const Fd& file = Fd()) const {
    Encoder body;
    encode(body, message);
    send(body.view(), file);
  }

  /// Fails with `peer_lost`, `protocol_error` or `version_mismatch`.
  template <class Message>
  Task<> recv(Message& message) {
    co_await receive();
    Decoder in(body_);
    decode(in, message);
    if (!in.ok() || !in.rest().empty()) {
      throw make_error(Errc::protocol_error, "the peer's handshake is malformed");
    }
  }

  /// The file that came with the last message, if any did.
  Fd take_file() noexcept { return std::move(file_); }

  [[nodiscard]] bool has_hung_up() const noexcept;

  /// These end the handshake. The first is on verbs if that attempt is alive, and otherwise on tcp
  /// if `own` and the peer allow that. `unavailable_reason` is why it does not end on shm.
  EstablishedLink into_network(const LocalInfo& local_info, Transports own, const PeerInfo& peer,
                               const std::string& unavailable_reason, VerbsAttempt& verbs);
  EstablishedLink into_shm(std::unique_ptr<shm::ShmLink> link, Fd side_socket);

 private:
  void send(Bytes body, const Fd& file) const;
  Task<> receive();
  Task<> read_exactly(MutableBytes space);

  Loop* loop_;
  Fd socket_;
  Transport kind_;
  std::vector<std::byte> body_;
  Fd file_;
};

}  // namespace verbline::detail
