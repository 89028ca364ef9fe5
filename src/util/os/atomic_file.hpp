#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

// Files that users name. Such a name may stand for a pipe, a device, or one of this process's own
// file descriptors, as /dev/stdin does. Errors carry the `errno` and leave the name to the caller.

namespace verbline::detail {

/// Reads to the end of the file, but no more than `limit` bytes.
std::string read_up_to(const std::filesystem::path& path, std::size_t limit);

/// Puts `text` in a file of mode 0600 that appears whole or not at all, following symbolic links.
/// What is not a regular file, or is one of this process's descriptors, is written to in place.
void write_private_file(const std::filesystem::path& path, std::string_view text);

}  // namespace verbline::detail
