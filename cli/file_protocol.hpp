#pragma once

#include <string_view>
#include <verbline/tag.hpp>

// What `write` and `read` say to `expose`, beside the transfer itself:
//
//   1. The visitor asks for its turn, and waits for an answer. Turns keep two files from being
//   mixed.
//   2. It moves the file in pieces, and ends with a notice whose value is the file's length.
//   3. A writer then hears `saving` any number of times, and at last `saved` or the reason why not.
//
// A grant that allows no messages is some other program's, and gets step 2 alone.

namespace cli::file_protocol {

constexpr verbline::Tag turn_tag = 0x7475726e;
constexpr verbline::Tag outcome_tag = 0x73617665;

constexpr std::string_view saving = "saving";
constexpr std::string_view saved = "saved";

}  // namespace cli::file_protocol
