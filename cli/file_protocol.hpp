#pragma once

#include <string_view>
#include <verbline/tag.hpp>

// The messages that the clients `write` and `read` exchange with `expose`, besides the transfer:
//
//   1. The client asks for its turn, and waits for the reply. Only one client has the turn at a
//      time, so that the data of two files is never mixed.
//   2. The client moves the file in pieces, and ends with a notice whose value is the file's
//   length.
//   3. A writer then receives `saving` any number of times, and finally `saved` or an error
//   message.
//
// A grant that allows no messages belongs to some other program, and gets only step 2.

namespace cli::file_protocol {

constexpr verbline::Tag turn_tag = 0x7475726e;
constexpr verbline::Tag outcome_tag = 0x73617665;

constexpr std::string_view saving = "saving";
constexpr std::string_view saved = "saved";

}  // namespace cli::file_protocol
