#pragma once

#include "qp/wqe_details.hpp"

namespace verbline::detail {

/// Has the processor carry out a local request that is not a window's.
WcStatus run_offload(Qp& qp, const Wqe& wqe);

/// Takes a step of a change, which may have become impossible since it was posted.
WcStatus status_of(MkeyChange& change, void (MkeyChange::*step)());

/// How a request ends when that is in the way of one of its own buffers.
WcStatus status_for(MkeyStatus mkey_status);

}  // namespace verbline::detail
