#pragma once

#include "qp/wqe_details.hpp"

namespace verbline::detail {

/// Executes a local request with the CPU: a copy, a change of an mkey, or a no-op. Requests for
/// memory windows are not handled here.
WcStatus run_offload(Qp& qp, const Wqe& wqe);

/// Calls `step` on `change`, and turns an exception into a completion status. A change can have
/// become invalid since it was posted.
WcStatus status_of(MkeyChange& change, void (MkeyChange::*step)());

/// The completion status of a request that got `mkey_status` for one of its local buffers.
constexpr Status local_status(MkeyStatus mkey_status) noexcept {
  if (mkey_status == MkeyStatus::none) {
    return Status::success;
  }
  return mkey_status == MkeyStatus::cipher_length ? Status::local_length_error
                                                  : Status::local_protection_error;
}

/// `local_status` with an explanation.
WcStatus status_for(MkeyStatus mkey_status);

}  // namespace verbline::detail
