#pragma once

#include "queues/work_details.hpp"

namespace verbline::detail {

/// Has the processor carry out a local request that is not a window's.
Ending run_offload(Queue& queue, const Work& work);

/// Takes a step of a change, which may have become impossible since it was posted.
Ending ending_of(MkeyChange& change, void (MkeyChange::*step)());

/// How a request ends when that is in the way of one of its own buffers.
Ending ending_for(Obstacle obstacle);

}  // namespace verbline::detail
