#pragma once

#include "queues/work.hpp"

namespace verbline::detail {

/// Checks a request against the queue that it is for, and copies all that it refers to. Throws
/// `invalid_argument`.
Work::Owner make_work(const Queue& queue, const RequestFields& request);

}  // namespace verbline::detail
