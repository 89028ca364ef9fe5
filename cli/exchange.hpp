#pragma once

#include <cstdint>
#include <string>
#include <verbline/endpoint.hpp>

#include "common.hpp"

// Control messages between two `verbline` processes.

namespace cli {

vl::Task<> send_text(vl::Endpoint& peer, vl::Tag tag, std::string text);

/// Receives a message of up to 16 KiB, which is enough for any descriptor or error message.
vl::Task<std::string> receive_text(vl::Endpoint& peer, vl::Tag tag);

/// Closes a connection whose work is done. A failure to close is ignored.
vl::Task<> close_quietly(vl::Endpoint& peer, Seconds timeout);

}  // namespace cli
