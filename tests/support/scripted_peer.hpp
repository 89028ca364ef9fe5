#pragma once

#include <sys/socket.h>

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "net/unix_socket.hpp"
#include "support/node.hpp"
#include "support/system.hpp"
#include "support/wire.hpp"

namespace verbline::test {

/// One side of a handshake whose every step a test makes by hand.
class ScriptedPeer {
 public:
  using Step = detail::TlsSession::Step;
  /// Returns once the socket is readable.
  using Wait = std::function<void(int fd)>;

  explicit ScriptedPeer(detail::Fd socket, Wait wait = drive_nodes)
      : socket_(std::move(socket)), wait_(std::move(wait)) {}

  [[nodiscard]] const detail::Fd& socket() const { return socket_; }
  [[nodiscard]] detail::TlsSession& tls() const { return *tls_; }

  /// All that it has sent.
  [[nodiscard]] const Buffer& recording() const { return recording_; }

  /// The other side may have hung up.
  void send_in_clear(Bytes bytes, const detail::Fd& file = {}) {
    recording_ = joined(recording_, bytes);
    detail::send_with_file(socket_, bytes, file);
  }

  void send(Bytes plain, const detail::Fd& file = {}) {
    Buffer sealed(plain.size() + kib);
    MutableBytes space = sealed;
    if (!plain.empty() && tls_->write(plain, space)) {
      send_in_clear(Bytes(sealed).first(sealed.size() - space.size()), file);
    }
  }

  /// Sends the first message of a client's TLS handshake.
  void begin(const std::string& identity, const detail::Digest& key) {
    tls_ = std::make_unique<detail::TlsSession>(identity, key);
    step({});
  }

  /// Runs the TLS handshake on, and returns whether it has succeeded.
  bool finish() { return run() == Step::done; }

  bool connect(const detail::Identity& identity, const detail::Digest& key) {
    begin(to_string(identity), key);
    return finish();
  }

  bool accept(const detail::Digest& key) {
    tls_ = std::make_unique<detail::TlsSession>();
    if (run() != Step::needs_key) {
      return false;
    }
    tls_->set_key(key);
    return step({}) == Step::needs_input && finish();
  }

  /// The next message, whether encrypted or not, or nothing if the other side has hung up.
  template <class Message>
  std::optional<Message> recv() {
    const Buffer whole = recv_bytes();
    if (whole.empty()) {
      return std::nullopt;
    }
    detail::Decoder in(body_of(whole));
    Message message;
    decode(in, message);
    return message;
  }

  /// The same with its preamble, and empty if the other side has hung up.
  Buffer recv_bytes() {
    Buffer unit = unread_.empty() ? read_unit() : std::exchange(unread_, {});
    if (unit.empty() || is_clear(unit)) {
      return unit;
    }
    Buffer plain(sizeof(detail::Preamble) + detail::max_body);
    Bytes input = unit;
    plain.resize(tls_ != nullptr ? tls_->read(input, plain) : 0);
    return plain;
  }

 private:
  static void drive_nodes(int fd) {
    drive_until([fd] { return is_readable(fd); }, fd);
  }
  static bool is_clear(Bytes unit) { return text_of(unit).starts_with("VBLN"); }

  Step step(Bytes input) {
    Buffer output(8 * kib);
    MutableBytes space = output;
    const Step next = tls_->handshake(input, space);
    if (space.size() != output.size()) {
      send_in_clear(Bytes(output).first(output.size() - space.size()));
    }
    return next;
  }

  Step run() {
    Step next = Step::needs_input;
    while (next == Step::needs_input) {
      Buffer unit = read_unit();
      if (unit.empty() || is_clear(unit)) {
        unread_ = std::move(unit);
        return Step::failed;
      }
      next = step(unit);
    }
    return next;
  }

  /// Reads one record, or one message that is not encrypted.
  Buffer read_unit() {
    Buffer unit;
    if (!read_more(unit, detail::tls_header_size)) {
      return {};
    }
    const bool is_whole = is_clear(unit)
                              ? read_more(unit, sizeof(detail::Preamble) - unit.size()) &&
                                    read_more(unit, value_of<detail::Preamble>(unit).size)
                              : read_more(unit, (std::to_integer<std::size_t>(unit[3]) << 8U) |
                                                    std::to_integer<std::size_t>(unit[4]));
    return is_whole ? unit : Buffer();
  }

  bool read_more(Buffer& bytes, std::size_t count) {
    bytes.resize(bytes.size() + count);
    for (MutableBytes space = MutableBytes(bytes).last(count); !space.empty();) {
      wait_(socket_.get());
      const ssize_t got = ::recv(socket_.get(), space.data(), space.size(), MSG_DONTWAIT);
      if (got <= 0) {
        return false;
      }
      space = space.subspan(static_cast<std::size_t>(got));
    }
    return true;
  }

  detail::Fd socket_;
  Wait wait_;
  std::unique_ptr<detail::TlsSession> tls_;
  Buffer recording_;
  Buffer unread_;
};

}  // namespace verbline::test
