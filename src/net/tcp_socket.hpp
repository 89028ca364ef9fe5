#pragma once

#include <chrono>
#include <vector>
#include <verbline/task.hpp>

#include "net/ip_address.hpp"
#include "runtime/loop.hpp"
#include "util/os/fd.hpp"

// Non-blocking TCP sockets.

namespace verbline::detail {

/// The IPv6 wildcard takes IPv4 connections too.
Fd listen_tcp(const IpAddress& address);

/// Connects to the first of `addresses` that answers, and removes that one and those that failed.
/// Each has a head start over the next. Fails with `unreachable`, at the latest when all have been
/// silent for `keep_alive`.
Task<Fd> connect_any(Loop& loop, std::vector<IpAddress>& addresses,
                     std::chrono::milliseconds keep_alive);

/// Sets a connected socket up for low latency, and has the kernel probe an idle peer.
void tune_socket(const Fd& socket, std::chrono::milliseconds keep_alive) noexcept;

/// Drops what has arrived and has not been read.
void discard_input(const Fd& socket) noexcept;

/// Whether the peer has acknowledged all that was written.
bool is_acknowledged(const Fd& socket) noexcept;

/// Whether the peer's kernel has owed an answer for `limit`. A peer that merely does not read keeps
/// answering probes, which is why `TCP_USER_TIMEOUT` is of no use: that ends such connections too.
bool is_silent(const Fd& socket, std::chrono::milliseconds limit) noexcept;

IpAddress local_address(const Fd& socket);
IpAddress remote_address(const Fd& socket);

}  // namespace verbline::detail
