#pragma once

#include <fmt/format.h>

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

/// An error whose message is only the standard text of `code`.
inline Error plain_error(Errc code) { return {code, make_error_code(code).message()}; }

/// The text of an `errno` value.
std::string errno_text(int number = errno);

/// An error with the code `number` and the message "`doing`: the text of `number`".
Error system_error(std::string_view doing, int number = errno);

/// A copy of `cause`, with "`context`: " before its message.
Error in_context(std::string_view context, const Error& cause, PeerId peer = PeerId::none);

/// The error for an operation on an empty or moved-from handle.
Error empty_handle(std::string_view operation, std::string_view handle);

/// Makes text from a peer or a file safe for a terminal or a log. Characters other than printable
/// ASCII are escaped, and text beyond `max_length` characters is cut off.
std::string printable(std::string_view text, std::size_t max_length = 300);

}  // namespace verbline::detail
