#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <verbline/task.hpp>

#include "net/ip_address.hpp"
#include "util/os/fd.hpp"

// Non-blocking TCP sockets.

namespace verbline::detail {

/// A way to a peer.
struct Route {
  IpAddress address;
  /// The interface to send through. If it is empty, the routing table decides.
  std::string interface{};
};

struct ListenFlags {
  /// Other sockets of this user that set this too may listen on the port. The kernel divides the
  /// clients among them.
  bool reuse_port = false;
  /// A client is reported only once it has sent something, or has been silent for a second.
  bool defer_accept = false;
  /// The address need not be usable yet, as an IPv6 address is not while it is being probed.
  bool free_bind = false;
};

/// A socket on the IPv6 wildcard address accepts IPv4 connections too.
Fd listen_tcp(const IpAddress& address, ListenFlags flags = {});

/// Frees the port of a listening socket, which closing alone would not do while a child process
/// holds the socket too. In a forked child `socket` is empty, so the parent's port stays open.
void stop_listening(const Fd& socket) noexcept;

/// Fails with `unreachable`, at the latest when the address has not answered for `keep_alive`.
Task<Fd> connect_tcp(Route route, std::chrono::milliseconds keep_alive);

/// The address that a connection along `route` would come from, if there is a route. It sends
/// nothing.
std::optional<IpAddress> source_address_for(const Route& route) noexcept;

/// Configures a connected socket for low latency, and enables TCP keep-alive.
void tune_socket(const Fd& socket, std::chrono::milliseconds keep_alive) noexcept;

/// With Nagle's algorithm on, the kernel holds a short segment back while an earlier short segment
/// is unacknowledged. Turning it off sends what has been held back.
void set_nagle(const Fd& socket, bool is_on) noexcept;

/// Sends the acknowledgement that the kernel may be delaying.
void acknowledge_now(const Fd& socket) noexcept;

/// The shortest round trip that the kernel has measured. It is over an hour if there is none.
std::chrono::microseconds min_round_trip(const Fd& socket) noexcept;

/// Whether a read would find bytes, the end or an error. Unlike a read, it does not lock the
/// socket.
bool is_readable(const Fd& socket) noexcept;

/// Discards the received bytes that have not been read.
void discard_input(const Fd& socket) noexcept;

/// Whether the peer's kernel has acknowledged all the bytes that were written.
bool is_acknowledged(const Fd& socket) noexcept;

/// Whether the peer's kernel has left retransmissions or probes unanswered for `limit`. A peer that
/// only stops reading still answers probes. `TCP_USER_TIMEOUT` cannot be used instead, because it
/// also ends the connection to such a peer.
bool is_silent(const Fd& socket, std::chrono::milliseconds limit) noexcept;

IpAddress local_address(const Fd& socket);
IpAddress remote_address(const Fd& socket);

}  // namespace verbline::detail
