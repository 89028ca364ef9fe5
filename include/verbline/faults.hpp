#pragma once

#include <chrono>
#include <cstdint>

namespace verbline {

/// Makes a worker's connections unreliable, to test how a program copes. Faults are injected above
/// the real transport, into the frames that this worker receives on endpoints and on software queue
/// pairs. Queue pairs of an RDMA device are not affected. Reads and writes through such a worker
/// use `AccessPath::framed`.
///
/// What happens to the Nth frame of the worker's Mth connection depends only on the plan. Frames
/// are never reordered or corrupted, since no transport does that. The `Worker` constructor throws
/// `invalid_argument` if a field is out of range.
struct FaultPlan {
  std::uint64_t seed = 0;
  /// The probability, from 0 to 1, that a frame is delayed by up to `max_delay`. The frames behind
  /// it wait too.
  double delay_chance = 0;
  std::chrono::microseconds max_delay = std::chrono::milliseconds(1);
  /// The probability that the connection breaks instead of delivering a frame. Each side then
  /// behaves as if the other side had died.
  double disconnect_chance = 0;
  /// The number of frames at the start of each connection that get no fault.
  std::uint64_t spared_frames = 0;
};

}  // namespace verbline
