#include "qp/local_wqe.hpp"

#include "memory/sg_copy.hpp"
#include "qp/qp.hpp"

namespace verbline::detail {
namespace {

WcStatus copy(Qp& qp, const Wqe& wqe) {
  const LocalBuffer from = wqe.buffers().front();
  const KeyedCopyResult result =
      copy_range(qp.domain_keys(), from, {wqe.remote.address, from.length, wqe.remote.key});
  if (result.status != MkeyStatus::none) {
    return status_for(result.status);
  }
  if (result.has_signature_error) {
    qp.note_signature_error();
  }
  return {};
}

}  // namespace

WcStatus run_offload(Qp& qp, const Wqe& wqe) {
  if (wqe.opcode == Opcode::copy) {
    return copy(qp, wqe);
  }
  if (MkeyChange* change = change_of(wqe)) {
    return status_of(*change, &MkeyChange::apply);
  }
  return wqe.details != nullptr ? wqe.details->fault : WcStatus();
}

WcStatus status_of(MkeyChange& change, void (MkeyChange::*step)()) {
  try {
    (change.*step)();
    return {};
  } catch (const Error& error) {
    return {.status = error.code() == Errc::closed ? Status::local_protection_error
                                                   : Status::local_operation_error,
            .why = error.what()};
  }
}

WcStatus status_for(MkeyStatus mkey_status) {
  return {.status = local_status(mkey_status),
          .why = mkey_status == MkeyStatus::refused ? "" : std::string(explain(mkey_status))};
}

}  // namespace verbline::detail
