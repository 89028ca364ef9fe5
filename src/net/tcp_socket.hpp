#pragma once

#include <chrono>
#include <vector>
#include <verbline/task.hpp>

#include "net/ip_address.hpp"
#include "runtime/loop.hpp"
#include "util/os/fd.hpp"

// Non-blocking TCP sockets.

namespace verbline::detail {

/// A socket on the IPv6 wildcard address accepts IPv4 connections too.
Fd listen_tcp(const IpAddress& address);

/// Connects to the first of `addresses` that answers, and removes that address and the failed
/// addresses from the list. Attempts overlap, and each starts a short time after the previous
/// attempt. Fails with `unreachable`, at the latest when no address has answered for `keep_alive`.
Task<Fd> connect_any(Loop& loop, std::vector<IpAddress>& addresses,
                     std::chrono::milliseconds keep_alive);

/// Configures a connected socket for low latency, and enables TCP keep-alive.
void tune_socket(const Fd& socket, std::chrono::milliseconds keep_alive) noexcept;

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
