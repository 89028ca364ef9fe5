#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

// Files whose names come from the user. Such a name may refer to a pipe, a device, or one of this
// process's own fds, as /dev/stdin does. Errors carry the `errno`, and the caller adds the name.

namespace verbline::detail {

/// Follows symbolic links from `path` to a name that is not a link, and need not exist. It stops
/// early at a name for which `stop_at` returns true. Sets `error` if there are too many links.
std::filesystem::path follow_links(std::filesystem::path path, std::error_code& error,
                                   bool (*stop_at)(const std::filesystem::path&) = nullptr);

/// Reads to the end of the file, but no more than `limit` bytes.
std::string read_up_to(const std::filesystem::path& path, std::size_t limit);

/// Atomically replaces the file with one of mode 0600 that holds `text`, following symbolic links.
/// Anything but a regular file, and any of this process's own fds, is written in place instead.
void write_private_file(const std::filesystem::path& path, std::string_view text);

}  // namespace verbline::detail
