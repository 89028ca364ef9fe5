#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <verbline/descriptor.hpp>

// What the file names on the command line mean.

namespace cli {

/// The absolute name of the file that `path` leads to, through any symbolic links. The file need
/// not exist.
std::filesystem::path resolve_links(const std::string& path, std::error_code& error);

/// Whether `path` is "-", or another name of the file that is open as standard output.
bool is_standard_output(const std::string& path);

/// Reads standard input for "-".
verbline::Descriptor load_descriptor(const std::string& path);

}  // namespace cli
