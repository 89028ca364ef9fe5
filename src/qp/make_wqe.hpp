#pragma once

#include "qp/wqe.hpp"

namespace verbline::detail {

/// Validates a request for `qp`, and builds a WQE with copies of the request's buffer list, inline
/// data and attributes. Throws `invalid_argument`.
Wqe::Owner make_wqe(const Qp& qp, const RequestFields& request);

}  // namespace verbline::detail
