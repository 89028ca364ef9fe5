#pragma once

#include <array>

#include "support/echo.hpp"

// A little of every kind of traffic between two processes, for wherever they find themselves.

namespace verbline::test {

/// Tells its address, and grants of allocated and of registered memory. It serves one connection.
void serve_everything(Channel& test);

/// Moves messages and memory of each kind to and from such a peer, and closes the connection.
/// `paths` are those that the two grants must take, unless they are `unknown`.
void use_everything_of(Channel& server, Node& node, Endpoint& peer,
                       std::array<AccessPath, 2> paths = {});

}  // namespace verbline::test
