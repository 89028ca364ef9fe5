#pragma once

#include <chrono>
#include <cstdint>

namespace verbline {

/// Makes a worker's connections unreliable, to test how a program copes. It lies on top of the real
/// transport, and acts on the frames that this worker receives, on endpoints and queue pairs alike.
/// Transfers through such a worker take the framed path.
///
/// What happens to the Nth frame of the worker's Mth connection depends only on the plan. Frames
/// are never reordered or damaged, since no transport does that. A worker whose plan is out of
/// range throws `invalid_argument`.
/// It does not reach queue pairs that are on a card.
struct FaultPlan {
  std::uint64_t seed = 0;
  /// The chance, from 0 to 1, that a frame and all behind it are held up, for up to
  /// `max_delay`.
  double delay_chance = 0;
  std::chrono::microseconds max_delay = std::chrono::milliseconds(1);
  /// The chance that the connection breaks instead of delivering a frame. Both sides then see what
  /// they would if the other had died.
  double disconnect_chance = 0;
  /// How many frames of each connection are spared.
  std::uint64_t spared_frames = 0;
};

}  // namespace verbline
