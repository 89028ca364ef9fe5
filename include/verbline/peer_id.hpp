#pragma once

#include <cstdint>

namespace verbline {

/// Identifies one connection within its worker. A worker never reuses an id. `Worker::endpoint`
/// returns the endpoint for an id.
enum class PeerId : std::uint64_t { none = 0 };

}  // namespace verbline
