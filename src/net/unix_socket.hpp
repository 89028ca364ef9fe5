#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <verbline/bytes.hpp>

#include "util/os/fd.hpp"

// Non-blocking Unix stream sockets in the abstract namespace, which leave no file behind.

namespace verbline::detail {

/// Whether the other end may pass fds (`SCM_RIGHTS`). Closing a passed fd can block for as long as
/// its sender likes, so fds from an unauthenticated peer should be refused. Linux supports that
/// from 6.16 on.
enum class Files : std::uint8_t { refused, taken };

/// Sets `SO_PASSRIGHTS`. Returns false if the kernel lacks the option.
bool set_files(const Fd& socket, Files files) noexcept;

/// Accepted sockets inherit the setting `files`.
Fd listen_unix(std::uint64_t name, Files files);

/// The two steps of `listen_unix`. If the name is taken, `bind_unix` gives an empty result.
Fd bind_unix(std::uint64_t name, Files files);
void start_listening(const Fd& socket);

/// On a failure the result is empty, and `errno` is set. `EAGAIN` means that the backlog is full.
Fd connect_unix(std::uint64_t name);

/// Sends a few bytes, and passes `file` unless it is empty. Returns whether everything was sent.
bool send_with_file(const Fd& socket, Bytes data, const Fd& file) noexcept;

/// Like `recv`, but also receives a passed fd into `file`. If this process has run out of fds, the
/// passed fd is dropped.
ssize_t receive_with_file(const Fd& socket, MutableBytes data, Fd& file) noexcept;

/// As `receive_with_file`, but without the system calls of a `StdioGuard`, so the passed fd may be
/// 0, 1 or 2 for a moment. That does no harm to a memfd; see `create_sealed_memfd`.
ssize_t receive_with_memfd(const Fd& socket, MutableBytes data, Fd& file) noexcept;

/// The peer's `SO_PEERCRED`. The pid is zero if it is not visible in this pid namespace.
ucred peer_credentials(const Fd& socket);

/// Throws `access_denied` unless the peer belongs to this process's user.
void check_same_user(const Fd& socket);

}  // namespace verbline::detail
