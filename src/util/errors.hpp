#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>
#include <verbline/error.hpp>

namespace verbline::detail {

template <class... Args>
Error make_error(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

/// With no more text than the code has by itself.
inline Error plain_error(Errc code) { return {code, make_error_code(code).message()}; }

/// The text of an `errno` value.
std::string errno_text(int number = errno);

/// "`doing`: the text of `number`".
Error system_error(std::string_view doing, int number = errno);

/// `cause`, with "`context`: " before its message.
Error in_context(std::string_view context, const Error& cause, PeerId peer = PeerId::none);

/// The failure of an operation on a handle that holds nothing.
Error empty_handle(std::string_view operation, std::string_view handle);

/// Text from a peer or a file, made safe for a terminal or a log: printable ASCII, cut if long.
std::string printable(std::string_view text, std::size_t longest = 300);

}  // namespace verbline::detail
