#pragma once

#include <cstdint>
#include <string>
#include <verbline/endpoint.hpp>

#include "common.hpp"

// Small talk between two commands.

namespace cli {

vl::Task<> send_text(vl::Endpoint& peer, vl::Tag tag, std::string text);

/// Takes a message of up to 16 KiB, which is room for any descriptor or error.
vl::Task<std::string> receive_text(vl::Endpoint& peer, vl::Tag tag);

/// Closes a connection whose work is done, so that a failure to do so changes nothing.
vl::Task<> hang_up(vl::Endpoint& peer, Seconds timeout);

}  // namespace cli
