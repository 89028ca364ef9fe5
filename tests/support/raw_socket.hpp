#pragma once

#include <cstdint>
#include <verbline/bytes.hpp>
#include <verbline/socket_address.hpp>

#include "support/data.hpp"

namespace verbline::test {

/// A plain TCP socket on 127.0.0.1, to stand in for a peer that is not Verbline. Its waits drive
/// this thread's nodes.
class RawSocket {
 public:
  /// Holds a free port, on which connections are refused until `listen`.
  static RawSocket bound();
  static RawSocket connected_to(std::uint16_t port);

  RawSocket(RawSocket&& other) noexcept;
  RawSocket& operator=(RawSocket&&) = delete;
  ~RawSocket();

  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] SocketAddress address() const;
  void listen();
  RawSocket accept();

  /// Sends what the socket takes at once. The other side may have hung up.
  void send(Bytes data);

  /// Waits for bytes, and gives none if the other side has hung up.
  Buffer receive();
  void await_hang_up();

 private:
  explicit RawSocket(int fd);

  int fd_;
};

}  // namespace verbline::test
