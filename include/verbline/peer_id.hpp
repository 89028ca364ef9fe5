#pragma once

#include <cstdint>

namespace verbline {

/// Names one connection within its worker. A worker never reuses one.
/// `Worker::endpoint` resolves it.
enum class PeerId : std::uint64_t { none = 0 };

}  // namespace verbline
