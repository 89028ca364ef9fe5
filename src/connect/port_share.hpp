#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "connect/server_handshake.hpp"
#include "net/tcp_socket.hpp"

namespace verbline::detail {

/// One worker's or listener's share in a TCP port that several in this process use. All of them
/// accept from the same sockets, and pass each client on to the one that it has come for. So no
/// client waits for a thread that has nothing to do with it.
class PortShare : NonMovable {
 public:
  enum class Kind : std::uint8_t {
    worker,
    listener,
    /// A listener that divides the clients with other listeners of this kind.
    sharing_listener,
  };

  /// Whether an identified client has come for this share. Any thread may call it.
  using Claims = std::function<bool(const ServerHandshake&)>;

  /// Throws `address_in_use` for a second listener, unless both are sharing listeners.
  PortShare(const LocalInfo& local, std::uint16_t port, Kind kind, Claims claims);
  ~PortShare();

  /// Returns a file descriptor for the listening socket at `address`, which has this share's port.
  /// The socket is opened if no other share has it.
  Fd listen(const IpAddress& address, ListenFlags flags);

  /// Gives an identified client to the share that it has come for, and leaves `client` empty. If
  /// that is this share, or no share, `client` is left as it is. Returns false if too many clients
  /// are waiting for that share already.
  bool try_pass_on(std::unique_ptr<ServerHandshake>& client, std::size_t max_waiting) const;

  /// It is readable from when a client is passed on until `take` has returned null.
  [[nodiscard]] const Fd& ready_fd() const noexcept { return ready_; }

  /// Returns the oldest client that another share has passed on, or null.
  std::unique_ptr<ServerHandshake> take();

 private:
  struct Socket;
  struct Port;

  static std::shared_ptr<Port> find_port(std::uint64_t network_id, std::uint16_t number);

  Kind kind_;
  Claims claims_;
  Fd ready_;
  std::shared_ptr<Port> port_;
  std::vector<std::shared_ptr<Socket>> sockets_;
  std::deque<std::unique_ptr<ServerHandshake>> waiting_;
};

}  // namespace verbline::detail
