#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <verbline/socket_address.hpp>

#include "support/raw_socket.hpp"

namespace verbline::test {

/// Passes one TCP connection on to a port on loopback, as a tunnel or a router would. It records
/// the bytes, and can damage them.
class Relay {
 public:
  struct Damage {
    enum class Kind : std::uint8_t { flip, drop, repeat, cut, drop_record, repeat_record };

    Kind kind = Kind::flip;
    bool towards_server = true;
    /// Where in that direction's bytes it begins. A record is hit if it holds this offset.
    std::size_t offset = 0;
    /// How many bytes are dropped or repeated, at most up to the end of their record.
    std::size_t size = 1;
  };

  /// Damage needs a connection that is encrypted. Some time after it, the relay hangs up, since a
  /// side that misses bytes may wait for them.
  explicit Relay(std::optional<Damage> damage = {});
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  [[nodiscard]] SocketAddress address() const { return door_.address(); }
  void start(std::uint16_t server_port);

  /// All that has come from both sides so far.
  [[nodiscard]] Buffer capture() const;
  [[nodiscard]] bool has_damaged() const;

 private:
  struct Direction;

  void run(std::uint16_t server_port);
  bool pass_on(Direction& direction);
  bool damage_records(Direction& direction, Buffer& output);

  std::optional<Damage> damage_;
  RawSocket door_ = RawSocket::bound();
  int stop_fd_;
  mutable std::mutex mutex_;
  Buffer capture_;
  bool has_damaged_ = false;
  std::thread thread_;
};

/// Whether `part` occurs in `whole`.
bool shows(Bytes whole, Bytes part);

}  // namespace verbline::test
