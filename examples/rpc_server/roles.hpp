#pragma once

#include <string_view>

#include "protocol.hpp"

namespace rpc {

/// What a client process does, and throws if the server gets anything wrong:
///
///     busy      Keeps many calls of all sizes in flight, and checks each response.
///     killed    Is killed while it makes long calls.
///     late      Gives a call up, and checks that the response is not taken for the next call's.
///     stopped   Is stopped while it makes long calls, and is busy when it is continued.
vl::Task<> play(std::string_view role, vl::Worker& worker, vl::Endpoint& server);

}  // namespace rpc
