#include <algorithm>
#include <utility>

#include "qp/soft/responder.hpp"
#include "qp/soft/soft_qp.hpp"
#include "transport/message_transfer.hpp"

// Executes a direct request: the responder copies from or to the requester's buffer on a bulk path.
// Its own memory is exposed under no key, and it checks its own key again for each part.
//
// Anything that goes wrong here makes the requester send the request again in frames, where both
// sides find the true cause.

namespace verbline::detail {

bool Responder::copy_directly() {
  BulkPath* path = direct_path(*direct_key_);
  std::size_t count = 0;
  if (path != nullptr) {
    count = carries_data(opcode()) ? pull(*path) : push(*path);
  }
  if (count == 0) {
    decline_direct();
    return true;
  }
  credits_.note_progress();
  direct_done_ += count;
  if (direct_done_ != head_.length) {
    return false;
  }
  direct_key_.reset();
  data_expected_ = 0;
  complete_message();
  return true;
}

std::size_t Responder::pull(BulkPath& path) {
  const MutableBytes room = in_order(sink_.space_in_region());
  if (room.empty()) {
    return 0;
  }
  const std::size_t count = copy_part(path, Direction::from_peer, room, sink_.is_room_checked());
  sink_.placed(count);
  return count;
}

std::size_t Responder::push(BulkPath& path) {
  const QpKeyScope scope = qp().remote_scope(MemoryAccess::remote_read, copy_policy_);
  const PinnedSpan whole = scope.pin(remote_range());
  if (!whole) {
    return 0;
  }
  const MutableBytes rest = whole.bytes.subspan(direct_done_);
  return copy_part(path, Direction::to_peer, rest,
                   scope.needs_check(whole, {.size = rest.size(), .continues = direct_done_ != 0}));
}

std::size_t Responder::copy_part(BulkPath& path, Direction direction, MutableBytes local,
                                 bool may_fault) {
  MessageTransfer transfer(direction, *direct_key_, {&local, 1}, direct_done_, head_.length);
  transfer.local_may_fault = may_fault;
  return path.copy(transfer) == TransferResult::moved ? transfer.offset() - direct_done_ : 0;
}

void Responder::decline_direct() {
  sink_.stop();
  data_expected_ = 0;
  qp().recv_queue().release(credits_);
  rnr_nak(Status::retries_exceeded);
  resume(soft::direct);
  if (receive_ != nullptr) {
    qp().recv_queue().put_back(std::move(receive_));
  }
}

}  // namespace verbline::detail
