#include "qp/local_wqe.hpp"

#include <algorithm>

#include "memory/sg_cursor.hpp"
#include "qp/qp.hpp"

namespace verbline::detail {
namespace {

WcStatus copy(Qp& qp, const Wqe& wqe) {
  const LocalBuffer from = wqe.buffers().front();
  SgCursor source(qp.domain_keys(), from, TransformDirection::to_wire, MemoryAccess::none);
  SgCursor target(qp.domain_keys(), {wqe.remote.address, from.length, wqe.remote.key},
                  TransformDirection::to_memory, MemoryAccess::local_write);
  for (const SgCursor* side : {&source, &target}) {
    if (const MkeyStatus mkey_status = side->mkey_status(); mkey_status != MkeyStatus::none) {
      return status_for(mkey_status);
    }
  }
  for (std::size_t left = from.length; left != 0;) {
    const MutableBytes room = target.space();
    if (!source.read(room)) {
      return status_for(source.failure());
    }
    if (room.empty() || !target.placed(room.size())) {
      return status_for(target.failure());
    }
    left -= room.size();
  }
  if (source.has_signature_error() || target.has_signature_error()) {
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
