#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace verbline::detail {

/// The items of a comma-separated list, without the blanks around them and without empty ones.
std::vector<std::string> split_list(std::string_view list);

/// The first few KiB of a file such as those under /proc. Empty, with `errno` set, if unreadable.
std::string read_small_file(const std::string& path);

}  // namespace verbline::detail
