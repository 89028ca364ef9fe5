#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace verbline::detail {

/// Splits a comma-separated list. Blanks around items, and empty items, are dropped.
std::vector<std::string> split_list(std::string_view list);

/// Reads the first 4 KiB of a file, such as a file under /proc. If the file cannot be read, the
/// result is empty and `errno` is set.
std::string read_small_file(const std::string& path);

}  // namespace verbline::detail
