#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <verbline/bytes.hpp>

#include "util/os/fd.hpp"

// Non-blocking stream sockets in the abstract namespace, which leave no file behind.

namespace verbline::detail {

/// Whether the other end may attach files. Closing a file can block for as long as its maker likes,
/// so a stranger's are best refused, which Linux can from 6.16 on.
enum class Files : std::uint8_t { refused, taken };

/// Returns whether the kernel has the setting.
bool set_files(const Fd& socket, Files files) noexcept;

/// The sockets that it accepts start with `files`.
Fd listen_unix(std::uint64_t name, Files files);

/// Empty, with `errno` set, if it fails. `EAGAIN` means that the backlog is full.
Fd connect_unix(std::uint64_t name);

/// Sends a few bytes, with `file` attached if there is one. Returns whether all went.
bool send_with_file(const Fd& socket, Bytes data, const Fd& file) noexcept;

/// Like `recv`, but takes an attached file too. One that this process has no room for is dropped.
ssize_t receive_with_file(const Fd& socket, MutableBytes data, Fd& file) noexcept;

/// Who is at the other end. The pid is zero if it is in a namespace that this one cannot see.
ucred peer_credentials(const Fd& socket);

}  // namespace verbline::detail
