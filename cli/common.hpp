#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <verbline/bytes.hpp>
#include <verbline/endpoint.hpp>
#include <verbline/error.hpp>
#include <verbline/transport.hpp>

namespace cli {

namespace vl = verbline;
/// For the headers of src/util, which are the only private headers that the command may include.
namespace util = verbline::detail;

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::size_t kibibyte = 1024;
constexpr std::size_t mebibyte = 1024 * kibibyte;

/// The options of every command that connects.
struct ConnectSettings {
  /// Empty leaves the choice to the library.
  vl::Transports transports;
  /// Limits each wait for the peer and not the whole command, so it suits a file of any size.
  Seconds timeout{30};
};

/// Names a connection's transport in a report, as "tcp" or "tcp (encrypted)".
inline std::string describe_transport(std::string_view name, bool is_encrypted) {
  return fmt::format("{}{}", name, is_encrypted ? " (encrypted)" : "");
}
inline std::string describe_transport(const vl::Endpoint& peer) {
  return describe_transport(to_string(peer.transport()), peer.is_encrypted());
}

/// Ends the command with status 1.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// Like `fail`, with the text of `errno` appended.
template <class... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const std::error_code code(errno, std::generic_category());
  throw std::system_error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Ends the command with status 2.
template <class... Args>
[[noreturn]] void fail_usage(fmt::format_string<Args...> format, Args&&... args) {
  throw vl::Error(vl::Errc::invalid_argument, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace cli
