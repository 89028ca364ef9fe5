#pragma once

#include <cstddef>
#include <verbline/verbline.hpp>

#include "support/fixture.hpp"
#include "support/peer.hpp"

namespace verbline::test {

/// Returns each message of up to `longest` bytes under its own tag, until the connection ends.
Task<> echo(Endpoint& peer, std::size_t longest);

/// Sends `count` messages of `size` bytes to an `echo`, one at a time, and checks what comes back.
Task<> ping(Endpoint& peer, std::size_t size, int count = 1);

/// A peer that tells its address, accepts one connection, and runs `echo` on it.
PeerBody echo_server(const ContextOptions& settings, const WorkerOptions& options = {});

/// A peer that tells the descriptor of a grant over `pattern(size)`, and serves it until it hears
/// from the test.
PeerBody memory_server(const Route& route, std::size_t size);

}  // namespace verbline::test
