#include <array>

#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/rma/rma_initiator.hpp"

// The frames that an RMA initiator sends, and the responses that it receives.

namespace verbline::detail {
namespace {

/// A read is requested in parts, so that other responses are not delayed for long, and a cancelled
/// read is not transferred in full.
constexpr std::size_t max_read = 1 * mib;
constexpr std::size_t max_bytes_due = 8 * mib;

Error refusal(const AccessRequest& access, AccessResult result) {
  const Bounds& bounds = access.import->bounds();
  const bool is_lease = is_lease_id(access.import->grant_id());
  const char* what = is_lease ? "lease" : "grant";
  if (result.status == AccessStatus::memory_fault ||
      result.mkey_status == MkeyStatus::memory_fault) {
    return make_error(Errc::memory_fault, "the owner cannot {} the granted memory: {}",
                      access.kind == Request::Kind::read ? "read" : "write",
                      explain(MkeyStatus::memory_fault));
  }
  switch (result.status) {
    case AccessStatus::refused_by_mkey:
      if (result.mkey_status == MkeyStatus::bad_signature) {
        return make_error(Errc::bad_signature, "in the grant's mkey, {}",
                          explain(result.mkey_status));
      }
      return make_error(Errc::access_denied, "the grant's mkey refuses it: {}",
                        explain(result.mkey_status));
    case AccessStatus::no_right:
      return make_error(Errc::access_denied, "the {}'s rights are '{}'", what,
                        to_string(bounds.rights));
    case AccessStatus::out_of_bounds:
      return make_error(Errc::access_denied, "bytes {} to {} are not all in the {} of {} bytes",
                        access.progress->low, access.progress->high, what, bounds.size);
    default:
      return {Errc::access_denied,
              is_lease ? "the lease is revoked or past its deadline, or is another connection's"
                       : "the grant is revoked, or was never the peer's"};
  }
}

/// The next ranges of a transfer, for one frame.
struct Ranges {
  /// Stops at `limit` bytes.
  Ranges(const AccessRequest& access, Cursor from, std::size_t limit) noexcept : end(from) {
    for (; count < list.size() && bytes < limit && !is_at_end(access, end); ++count) {
      const Piece piece = next_piece(access, end, limit - bytes);
      list[count] = {.offset = piece.offset, .size = piece.data.size()};
      end.offset += piece.data.size();
      bytes += piece.data.size();
    }
  }

  bool send(TxQueue& tx_queue, FrameType type, std::uint64_t grant_id, std::uint8_t flags) const {
    const Bytes payload = bytes_of(std::span(list).first(count));
    std::byte* space = tx_queue.reserve(payload.size());
    if (space != nullptr) {
      copy_bytes(space, payload);
      tx_queue.commit(frame(type, grant_id, payload.size(), flags));
    }
    return space != nullptr;
  }

  std::array<Range, max_ranges_per_read> list;
  std::uint32_t count = 0;
  std::uint64_t bytes = 0;
  Cursor end;
};

bool send_segment_header(TxQueue& tx_queue, const AccessRequest& write, Cursor cursor) {
  const Piece piece = next_piece(write, cursor);
  if (cursor.offset != 0 || piece.data.empty()) {
    return true;
  }
  const Range range{.offset = piece.offset, .size = piece.data.size()};
  std::byte* space = tx_queue.reserve(sizeof range);
  if (space != nullptr) {
    copy_bytes(space, bytes_of(range));
    tx_queue.commit(frame(FrameType::segment_header, 0, sizeof range));
  }
  return space != nullptr;
}

}  // namespace

void RmaInitiator::produce() {
  produce_notices();
  // A write that is partly sent keeps its slot in the request window, so no import may take that
  // slot.
  bool more = open_write_ != nullptr || produce_imports();
  do {
    Request* request = framed_.first();
    more = more && request != nullptr && produce_next(as_access(*request));
    produce_notices();
    more = more && produce_imports();
  } while (more);
}

bool RmaInitiator::produce_next(AccessRequest& access) {
  if (access.kind == Request::Kind::atomic) {
    return produce_atomic(static_cast<AtomicRequest&>(access));
  }
  if (access.import->is_of_mkey() && piece_count(access) > 1 && !produce_validations(access)) {
    return false;
  }
  return access.kind == Request::Kind::write ? produce_write(access) : produce_read(access);
}

bool RmaInitiator::produce_atomic(AtomicRequest& atomic) {
  const AtomicBody body{.offset = atomic.one.offset,
                        .operand = atomic.operand,
                        .expected = atomic.expected.value_or(0)};
  const FrameHeader header = frame(FrameType::atomic, atomic.import->grant_id(), sizeof body,
                                   atomic.expected ? flag::compare : 0);
  if (weight_due_ >= request_window || !connection_->tx_queue().put(header, bytes_of(body))) {
    return false;
  }
  expect({.request_type = FrameType::read,
          .weight = 1,
          .bytes_left = sizeof atomic.old,
          .id = atomic.id});
  ++atomic.progress->answers_due;
  mark_fully_issued(atomic);
  return true;
}

bool RmaInitiator::produce_imports() {
  while (RemoteRegions* regions = unsent_imports_.first()) {
    if (weight_due_ + import_weight > request_window ||
        !regions->request_next(connection_->tx_queue())) {
      return false;
    }
    if (!regions->has_requests()) {
      regions->unlink();
    }
    expect({.request_type = FrameType::import, .weight = import_weight, .id = regions->id});
  }
  return true;
}

/// Returns true once the owner has allowed every range, so that a refused batch changes nothing.
bool RmaInitiator::produce_validations(AccessRequest& access) {
  AccessProgress& progress = *access.progress;
  while (!is_at_end(access, progress.validated)) {
    const Ranges ranges(access, progress.validated, SIZE_MAX);
    if (weight_due_ >= request_window ||
        !ranges.send(connection_->tx_queue(), FrameType::validate, access.import->grant_id(),
                     access.kind == Request::Kind::write ? flag::for_write : 0)) {
      return false;
    }
    expect({.request_type = FrameType::put, .weight = 1, .id = access.id});
    ++progress.answers_due;
    progress.validated = ranges.end;
  }
  progress.is_validated |= progress.answers_due == 0;
  return progress.is_validated;
}

bool RmaInitiator::produce_write(AccessRequest& write) {
  TxQueue& tx_queue = connection_->tx_queue();
  if (weight_due_ >= request_window) {
    return false;
  }
  if (const std::uint64_t grant = write.import->grant_id(); grant != target_) {
    if (!tx_queue.put(frame(FrameType::target, grant))) {
      return false;
    }
    target_ = grant;
  }
  for (bool last = false; !last;) {
    Cursor cursor = write.progress->issued;
    if (write.import->is_of_mkey() && !send_segment_header(tx_queue, write, cursor)) {
      return false;
    }
    const Piece piece = next_piece(write, cursor, connection_->traits().max_frame);
    cursor.offset += piece.data.size();
    last = is_at_end(write, cursor);
    if (!tx_queue.put(frame(FrameType::put, piece.offset, piece.data.size(), last ? flag::last : 0),
                      piece.data)) {
      return false;
    }
    write.progress->issued = cursor;
    open_write_ = last ? nullptr : &write;
  }
  expect({.request_type = FrameType::put, .weight = 1, .id = write.id});
  ++write.progress->answers_due;
  mark_fully_issued(write);
  // The notice can follow the bytes at once, since the owner drops it if the write has failed.
  if (write.progress->notice_due) {
    notices_.push_back(write);
  }
  return true;
}

bool RmaInitiator::produce_read(AccessRequest& read) {
  if (bytes_due_ >= max_bytes_due || weight_due_ + 1 + max_ranges_per_read > request_window) {
    return false;
  }
  const Ranges ranges(read, read.progress->issued, read.import->is_of_mkey() ? SIZE_MAX : max_read);
  if (!ranges.send(connection_->tx_queue(), FrameType::read, read.import->grant_id(), 0)) {
    return false;
  }
  expect({.request_type = FrameType::read,
          .weight = 1 + ranges.count,
          .bytes_left = ranges.bytes,
          .id = read.id});
  ++read.progress->answers_due;
  read.progress->issued = ranges.end;
  if (is_at_end(read, read.progress->issued)) {
    mark_fully_issued(read);
  }
  return true;
}

void RmaInitiator::mark_fully_issued(AccessRequest& access) {
  framed_.pop_front();
  access.progress->fully_issued = true;
}

void RmaInitiator::expect(PendingResponse pending) {
  pending_.push_back(pending);
  confirmer_.note_expected();
  weight_due_ += pending.weight;
  bytes_due_ += pending.bytes_left;
}

RmaInitiator::PendingResponse RmaInitiator::take_pending() {
  if (pending_.empty()) {
    violation("it answered a request that was never made");
  }
  const PendingResponse pending = pending_.pop_front();
  confirmer_.note_answered();
  weight_due_ -= pending.weight;
  bytes_due_ -= pending.bytes_left;
  if (!framed_.empty() || !unsent_imports_.empty() || !notices_.empty()) {
    connection_->want_to_send();
  }
  return pending;
}

void RmaInitiator::on_imported(const Imported& response, std::uint8_t flags) {
  const PendingResponse pending = take_pending();
  if (pending.request_type != FrameType::import) {
    violation("it answered a transfer as if it were an import");
  }
  const Fd file = (flags & flag::has_file) != 0 ? connection_->link().take_file() : Fd();
  RemoteRegions* regions = imports_.find(pending.id);
  if (regions == nullptr || regions->state() != RemoteRegions::State::pending) {
    return;
  }
  if (regions->import() == nullptr && regions->announced() == 0 &&
      !leases_->has_room_for(response.regions)) {
    regions->refuse();
    return;
  }
  regions->add(response, file, (flags & flag::of_mkey) != 0);
  if (regions->has_requests() && !regions->linked()) {
    unsent_imports_.push_back(*regions);
    connection_->want_to_send();
  }
  if (Import* import = regions->import();
      import != nullptr && regions->state() == RemoteRegions::State::open) {
    import->open();
    route_waiting(*import);
    connection_->want_to_work();
  }
}

void RmaInitiator::route_waiting(Import& import) {
  while (Request* request = import.waiting.pop_front()) {
    route(as_access(*request));
  }
}

void RmaInitiator::on_lease(const FrameHeader& header, Bytes payload) {
  // If only this side lacks the bulk paths, the lease works in frames.
  if (const BulkPaths& paths = connection_->bulk_paths();
      paths.shared_keys() == nullptr && paths.asynchronous() == nullptr) {
    connection_->rx_state().begin(nullptr, header.size, payload);
    return;
  }
  if (leases_ == nullptr) {
    leases_ = std::make_unique<PeerLeases>(*connection_);
  }
  leases_->on_lease(header, payload);
}

void RmaInitiator::on_rma_ack(std::uint64_t status, std::uint8_t mkey_status) {
  const PendingResponse pending = take_pending();
  const bool allowed = status == static_cast<std::uint64_t>(AccessStatus::allowed);
  if (status > static_cast<std::uint64_t>(AccessStatus::memory_fault) ||
      (allowed && pending.request_type != FrameType::put)) {
    violation("it gave an answer that fits no request");
  }
  if (allowed) {
    on_response(pending.id);
  } else if (pending.request_type != FrameType::import) {
    if (AccessRequest* access = in_frames_.find(pending.id)) {
      AccessResult result(static_cast<AccessStatus>(status));
      result.mkey_status = static_cast<MkeyStatus>(mkey_status);
      deny(*access, result);
    }
  } else if (RemoteRegions* regions = imports_.find(pending.id)) {
    regions->refuse();
    if (Import* import = regions->import()) {
      import->refuse();
      route_waiting(*import);
    }
  }
}

void RmaInitiator::deny_locally(AccessRequest& access, AccessStatus status) {
  ++usage_.counts_of(*access.import).refusals;
  deny(access, status);
}

void RmaInitiator::deny(AccessRequest& access, AccessResult result) {
  withdraw(access);
  ++connection_->stats().counts().accesses_denied;
  connection_->requests().fail(access, refusal(access, result));
}

void RmaInitiator::on_read_response(const FrameHeader& header, Bytes payload) {
  if (pending_.empty() || pending_.front().request_type != FrameType::read ||
      header.size > pending_.front().bytes_left) {
    violation("it sent bytes that no read asked for");
  }
  pending_.front().bytes_left -= header.size;
  bytes_due_ -= header.size;
  connection_->rx_state().begin(this, header.size, payload);
}

MutableBytes RmaInitiator::space() {
  AccessRequest* read = in_frames_.find(pending_.front().id);
  return read != nullptr ? writable(next_piece(*read, read->progress->landed)) : MutableBytes();
}

void RmaInitiator::placed(std::size_t count) {
  in_frames_.find(pending_.front().id)->progress->landed.offset += count;
}

void RmaInitiator::frame_ended() {
  if (pending_.front().bytes_left == 0) {
    on_response(take_pending().id);
  }
}

void RmaInitiator::on_response(std::uint64_t id) {
  AccessRequest* access = in_frames_.find(id);
  if (access != nullptr && --access->progress->answers_due == 0 && access->progress->fully_issued) {
    withdraw(*access);
    if (access->progress->has_moved) {
      connection_->requests().finish(*access);
    } else {
      on_data_moved(*access, AccessPath::framed);
    }
  }
}

}  // namespace verbline::detail
