#include "net/tcp_socket.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <verbline/combinators.hpp>

#include "runtime/fd_wait.hpp"
#include "util/errors.hpp"
#include "util/units.hpp"

namespace verbline::detail {
namespace {

/// `TCP_RTO_MAX_MS`, which Linux has had since 6.15.
constexpr int tcp_rto_max_ms = 44;

Fd open_socket(const IpAddress& address, int type = SOCK_STREAM) {
  const int family = address.family == IpAddress::Family::v4 ? AF_INET : AF_INET6;
  return Fd::open([&] { return ::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

void set_option(const Fd& socket, int level, int option, int value) noexcept {
  ::setsockopt(socket.get(), level, option, &value, sizeof value);
}

bool call_with(int (*call)(int, const sockaddr*, socklen_t), const Fd& socket,
               const IpAddress& address) noexcept {
  sockaddr_storage storage{};
  const socklen_t length = address.store(storage);
  return socket && call(socket.get(), reinterpret_cast<const sockaddr*>(&storage), length) == 0;
}

bool query(int (*call)(int, sockaddr*, socklen_t*), const Fd& socket, IpAddress& address) noexcept {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  if (!socket || call(socket.get(), reinterpret_cast<sockaddr*>(&storage), &length) != 0) {
    return false;
  }
  address = IpAddress::from(reinterpret_cast<const sockaddr&>(storage));
  return true;
}

Error unreachable(const IpAddress& address, int cause) {
  if (cause == EMFILE || cause == ENFILE || cause == ENOMEM || cause == ENOBUFS) {
    return system_error("opening a socket", cause);
  }
  return make_error(Errc::unreachable, "{} at {}",
                    cause == ECONNREFUSED ? "nobody is listening" : errno_text(cause),
                    to_string(address));
}

/// Starts to connect `socket`. On a failure it returns false, and `errno` is set.
bool start_connect(const Fd& socket, const Route& route) noexcept {
  return socket &&
         (route.interface.empty() ||
          ::setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, route.interface.data(),
                       static_cast<socklen_t>(route.interface.size())) == 0) &&
         call_with(::connect, socket, route.address);
}

}  // namespace

Fd listen_tcp(const IpAddress& address, ListenFlags flags) {
  Fd socket = open_socket(address);
  const auto turn_on_if = [&](bool is_wanted, int level, int option) {
    if (socket && is_wanted) {
      set_option(socket, level, option, 1);
    }
  };
  turn_on_if(true, SOL_SOCKET, SO_REUSEADDR);
  turn_on_if(flags.reuse_port, SOL_SOCKET, SO_REUSEPORT);
  turn_on_if(flags.defer_accept, IPPROTO_TCP, TCP_DEFER_ACCEPT);
  turn_on_if(flags.free_bind, IPPROTO_IP, IP_FREEBIND);
  if (socket && address.family == IpAddress::Family::v6) {
    set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  }
  if (!call_with(::bind, socket, address) || ::listen(socket.get(), SOMAXCONN) != 0) {
    const int cause = errno;
    throw system_error("listen on " + to_string(address), cause);
  }
  return socket;
}

void stop_listening(const Fd& socket) noexcept {
  if (socket) {
    ::shutdown(socket.get(), SHUT_RDWR);
  }
}

Task<Fd> connect_tcp(Route route, std::chrono::milliseconds keep_alive) {
  Loop* loop = co_await own_loop();
  Fd socket = open_socket(route.address);
  int cause = start_connect(socket, route) ? 0 : errno;
  // Within a host the connection is there already. The server waits for the first message, so that
  // should not queue behind the loop's other work.
  if (IpAddress peer; cause == EINPROGRESS && query(::getpeername, socket, peer)) {
    cause = 0;
  }
  if (cause == EINPROGRESS) {
    // Not `within`, whose timeout could not be distinguished from the caller's own deadline.
    co_await when_any(until_writable(*loop, socket.get()), sleep_for(keep_alive));
    // The timer may have won only because this thread was busy, so ask the socket.
    socklen_t size = sizeof cause;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &cause, &size);
    if (IpAddress peer; cause == 0 && !query(::getpeername, socket, peer)) {
      cause = ETIMEDOUT;
    }
  }
  // A socket that connects to an unused local port can get that port as its source port, and so
  // connect to itself.
  if (cause == 0 && local_address(socket) == route.address) {
    cause = ECONNREFUSED;
  }
  if (cause != 0) {
    throw unreachable(route.address, cause);
  }
  co_return socket;
}

std::optional<IpAddress> source_address_for(const Route& route) noexcept {
  // Connecting a datagram socket only looks the route up.
  const Fd socket = open_socket(route.address, SOCK_DGRAM);
  IpAddress source;
  return start_connect(socket, route) && query(::getsockname, socket, source)
             ? std::optional(source)
             : std::nullopt;
}

void tune_socket(const Fd& socket, std::chrono::milliseconds keep_alive) noexcept {
  constexpr std::int64_t max_option = 32767;
  const auto seconds = std::min(keep_alive.count() / 1000, max_option);
  const int interval = std::max(1, static_cast<int>(seconds / 10));
  const int probes = std::max(1, static_cast<int>(seconds * 6 / 10) / interval);
  const int idle = std::max(1, static_cast<int>(seconds * 3 / 10));
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, idle);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, probes);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  // Keeps zero-window probes frequent enough for `is_silent`.
  set_option(socket, IPPROTO_TCP, tcp_rto_max_ms, std::min(idle, 120) * 1000);

  // Loopback has no congestion, so pacing (as in BBR) would only add the cost of timers.
  if (IpAddress peer; query(::getpeername, socket, peer) && peer.is_loopback()) {
    constexpr std::string_view unpaced = "reno";
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
  }
}

void set_nagle(const Fd& socket, bool is_on) noexcept {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, is_on ? 0 : 1);
}

void acknowledge_now(const Fd& socket) noexcept {
  set_option(socket, IPPROTO_TCP, TCP_QUICKACK, 1);
}

std::chrono::microseconds min_round_trip(const Fd& socket) noexcept {
  // The kernel's `tcp_info` up to `tcpi_min_rtt`, which the C library's header lacks.
  std::array<std::uint32_t, 38> info{};
  info.back() = UINT32_MAX;
  socklen_t size = sizeof info;
  ::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, info.data(), &size);
  return std::chrono::microseconds(info.back());
}

bool is_readable(const Fd& socket) noexcept {
  pollfd watch{.fd = socket.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watch, 1, 0) != 0;
}

void discard_input(const Fd& socket) noexcept {
  // With `MSG_TRUNC` the kernel writes nothing here, but memory checkers want a buffer of the size
  // that is passed.
  std::array<std::byte, 16 * kib> unused;  // NOLINT(*-member-init)
  int left = 0;
  ::ioctl(socket.get(), FIONREAD, &left);
  for (ssize_t got = 1; left > 0 && got > 0; left -= static_cast<int>(got)) {
    got = ::recv(socket.get(), unused.data(), unused.size(), MSG_TRUNC | MSG_DONTWAIT);
  }
}

bool is_acknowledged(const Fd& socket) noexcept {
  int queued = 0;
  return ::ioctl(socket.get(), SIOCOUTQ, &queued) != 0 || queued == 0;
}

bool is_silent(const Fd& socket, std::chrono::milliseconds limit) noexcept {
  tcp_info info{};
  socklen_t size = sizeof info;
  return ::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
         (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) &&
         std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) >= limit.count();
}

IpAddress local_address(const Fd& socket) {
  IpAddress address;
  if (!query(::getsockname, socket, address)) {
    throw system_error("getsockname");
  }
  return address;
}

IpAddress remote_address(const Fd& socket) {
  IpAddress address;
  if (!query(::getpeername, socket, address)) {
    throw make_error(Errc::peer_lost, "the connection was reset");
  }
  return address;
}

}  // namespace verbline::detail
