#include "queues/local_work.hpp"

#include <algorithm>

#include "queues/passage.hpp"
#include "queues/queue.hpp"

namespace verbline::detail {
namespace {

Ending copy(Queue& queue, const Work& work) {
  const LocalBuffer from = work.buffers().front();
  Passage source(queue.domain_keys(), from, Way::to_wire, MemoryAccess::none);
  Passage target(queue.domain_keys(), {work.remote.address, from.length, work.remote.key},
                 Way::to_memory, MemoryAccess::local_write);
  for (const Passage* side : {&source, &target}) {
    if (const Obstacle obstacle = side->obstacle(); obstacle != Obstacle::none) {
      return ending_for(obstacle);
    }
  }
  for (std::size_t left = from.length; left != 0;) {
    const MutableBytes room = target.space();
    if (!source.read(room)) {
      return ending_for(source.failure());
    }
    if (room.empty() || !target.placed(room.size())) {
      return ending_for(target.failure());
    }
    left -= room.size();
  }
  if (source.has_signature_error() || target.has_signature_error()) {
    queue.note_signature_error();
  }
  return {};
}

}  // namespace

Ending run_offload(Queue& queue, const Work& work) {
  if (work.opcode == Opcode::copy) {
    return copy(queue, work);
  }
  if (MkeyChange* change = change_of(work)) {
    return ending_of(*change, &MkeyChange::apply);
  }
  return work.details != nullptr ? work.details->fault : Ending();
}

Ending ending_of(MkeyChange& change, void (MkeyChange::*step)()) {
  try {
    (change.*step)();
    return {};
  } catch (const Error& error) {
    return {.status = error.code() == Errc::closed ? Status::local_protection_error
                                                   : Status::local_operation_error,
            .why = error.what()};
  }
}

Ending ending_for(Obstacle obstacle) {
  return {.status = local_status(obstacle),
          .why = obstacle == Obstacle::refused ? "" : std::string(explain(obstacle))};
}

}  // namespace verbline::detail
