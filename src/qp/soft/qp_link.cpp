#include "qp/soft/qp_link.hpp"

#include <algorithm>

namespace verbline::detail {

QpLink::QpLink(Loop& loop, EstablishedLink& established_link)
    : LinkDriver(loop, established_link),
      bulk_paths_(link().make_bulk_paths()),
      copy_policy_(loop) {}

BulkPath* QpLink::direct_path(RemoteKey key) const {
  RemoteBuffer remote{.key = key};
  return bulk_paths_.shared_keys() != nullptr ? bulk_paths_.attach(remote, MemoryKind::host)
                                              : nullptr;
}

bool QpLink::send_copy(QpSource& source, soft::FrameType type, std::uint64_t word,
                       bool needs_check) {
  const std::size_t size =
      std::min(source.remaining(), needs_check ? traits().max_reserve : whole_frame_limit);
  std::byte* payload = tx_queue().reserve(size);
  if (payload == nullptr || !source.read({payload, size}, needs_check)) {
    return false;
  }
  tx_queue().commit(frame(type, word, size));
  return true;
}

MutableBytes QpLink::space() {
  const MutableBytes room = sink_.space();
  is_room_checked_ = sink_.is_room_checked();
  return in_order(room);
}

bool QpLink::on_fault() {
  sink_.fail(MkeyStatus::memory_fault);
  return true;
}

void QpLink::on_broken(const Error& cause) {
  loop().log().write(cause.code() == Errc::protocol_error ? LogLevel::warning : LogLevel::info,
                     "a queue pair's link has ended: {}", cause.what());
  drop();
  sink_.unpin();
  tx_pins_.clear();
  on_lost(cause);
}

}  // namespace verbline::detail
