#pragma once

#include <string_view>
#include <verbline/tag.hpp>

// The messages that the clients `write` and `read` exchange with `expose`, besides the transfer:
//
//   1. The client asks for its turn, and waits for the reply. There are only as many turns as
//      transfers are still wanted. So a writer is alone, and the data of two files is never mixed.
//   2. The client moves the file in pieces, and ends with a notice whose value is the length of the
//      file.
//   3. A writer then receives `saving` any number of times, and finally `saved`.
//
// If the reply in step 1 is `answers_checks`, a client may send a check, which is a length in
// decimal. `expose` answers `intact` if it finds nothing wrong with that much of its file. A reader
// checks before it commits its copy, and any client checks to learn why a transfer has failed.
//
// When `expose` fails, it sends each client an error message in place of any other outcome.
//
// A grant that allows no messages belongs to some other program, and gets only step 2.

namespace cli::file_protocol {

constexpr verbline::Tag turn_tag = 0x7475726e;
constexpr verbline::Tag check_tag = 0x63686563;
constexpr verbline::Tag outcome_tag = 0x73617665;

constexpr std::string_view answers_checks = "checks";
constexpr std::string_view intact = "intact";
constexpr std::string_view saving = "saving";
constexpr std::string_view saved = "saved";

}  // namespace cli::file_protocol
