#pragma once

#include "qp/wqe.hpp"

namespace verbline::detail {

/// Checks a request against the queue that it is for, and copies all that it refers to. Throws
/// `invalid_argument`.
Wqe::Owner make_wqe(const Qp& qp, const RequestFields& request);

}  // namespace verbline::detail
