#include <algorithm>
#include <cstring>

#include "endpoint/connection.hpp"
#include "endpoint/grant/lease_state.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/worker_tables.hpp"
#include "util/os/barrier.hpp"

// Sends the notice of a read or a write, and delivers it to its grant.
//
// A transfer succeeds only if its notice is sure to reach the grant. Normally the owner
// acknowledges the notice. After a direct copy the initiator does not wait for that: it publishes
// the notice and then checks its key, while the owner closes the key and then scans the link. So
// either the owner finds the notice, or the initiator finds the key closed.

namespace verbline::detail {
namespace {

std::size_t frame_size_of(const AccessRequest& access) noexcept {
  return sizeof(NoticeBody) + access.options.notice_data.size();
}

/// Sends the notice of `access`, for which `space` has been reserved.
void commit_notice(TxQueue& tx_queue, std::byte* space, const AccessRequest& access,
                   std::uint8_t flags, std::uint64_t serial = 0) {
  const NoticeBody body{.value = access.options.notify.value_or(0),
                        .length = access.progress->length,
                        .serial = serial};
  copy_bytes(space, bytes_of(body));
  copy_bytes(space + sizeof body, access.options.notice_data);
  tx_queue.commit(
      frame(FrameType::notice, access.import->grant_id(), frame_size_of(access), flags));
}

bool has_notice_size(const FrameHeader& header) noexcept {
  return header.size >= sizeof(NoticeBody) && header.size <= sizeof(NoticeBody) + max_notice_data;
}

NoticeBody body_in(Bytes payload) noexcept {
  NoticeBody body;
  std::memcpy(&body, payload.data(), sizeof body);
  return body;
}

Notice notice_from(const Connection& sender, Bytes payload) {
  const NoticeBody body = body_in(payload);
  const Bytes data = payload.subspan(sizeof body);
  return {.sender = sender.id(),
          .value = body.value,
          .length = body.length,
          .data = {data.begin(), data.end()}};
}

}  // namespace

/// Sends the notice of a direct copy, and ends the request. Returns false if the notice has to be
/// queued instead.
bool RmaInitiator::notify_directly(AccessRequest& access) {
  Connection& connection = *connection_;
  Import& import = *access.import;
  TxCredits& credits = connection.credits().tx(CreditKind::notices);
  const std::size_t cost = notice_cost(access.options.notice_data.size());
  if (!connection.is_open() || !notices_.empty() || !credits.has(cost)) {
    return false;
  }
  std::byte* space = connection.tx_queue().reserve_control(frame_size_of(access));
  if (space == nullptr) {
    return false;
  }
  commit_notice(connection.tx_queue(), space, access, flag::direct, ++direct_notices_);
  credits.spend(cost);
  connection.stats().note_sent();
  connection.stay_awake();
  if (import.path() == AccessPath::mapped && import.mapping().key.owner_fences()) {
    light_barrier();
  } else {
    full_barrier();
  }
  // The owner may have closed the key because it has seen this very notice.
  SharedKeyTable& keys = *connection.bulk_paths().shared_keys();
  if (import.mapping().key.is_open() ||
      keys.peer_counter(SharedKeyTable::notice_counter).load() == direct_notices_) [[likely]] {
    connection.requests().finish(access);
  } else if (keys.peer_has_closed()) {
    // The connection is about to end, and the request will fail with that error.
    return false;
  } else {
    import.refuse();
    deny_locally(access, AccessStatus::revoked);
  }
  return true;
}

void RmaInitiator::produce_notices() {
  while (Request* request = notices_.first()) {
    AccessRequest& access = as_access(*request);
    AccessProgress& progress = *access.progress;
    // The owner remembers the outcome of the last write only, so the notice of any other request
    // waits for that request's response.
    const bool awaits_ack = progress.answers_due != 0;
    if (awaits_ack && (open_write_ != nullptr || pending_[pending_.size() - 1].id != access.id ||
                       pending_[pending_.size() - 1].request_type != FrameType::put)) {
      return;
    }
    if (weight_due_ + (open_write_ != nullptr ? 1 : 0) >= request_window) {
      return;
    }
    TxCredits& credits = connection_->credits().tx(CreditKind::notices);
    const std::size_t cost = notice_cost(access.options.notice_data.size());
    if (!credits.has(cost)) {
      const CreditRequest wanted{.minimum = cost, .target = access.import->grant_id()};
      credits.forget_refusal_unless_of(wanted);
      credits.send_request(wanted);
      return;
    }
    std::byte* space = connection_->tx_queue().reserve(frame_size_of(access));
    if (space == nullptr) {
      return;
    }
    commit_notice(connection_->tx_queue(), space, access, awaits_ack ? flag::unanswered : 0);
    credits.spend(cost);
    notices_.pop_front();
    if (access.id == 0) {
      access.id = in_frames_.insert(access);
    }
    expect({.request_type = FrameType::put, .weight = 1, .id = access.id});
    ++progress.answers_due;
    progress.fully_issued = true;
    progress.notice_due = false;
  }
}

GrantBase* RmaTarget::notice_target(std::uint64_t grant_id) {
  const ImportedGrant* imported = find(grant_id);
  if (imported == nullptr || imported->right->is_revoked() || imported->is_overdue()) {
    return nullptr;
  }
  if (imported->lease != nullptr) {
    return imported->lease;
  }
  return connection_->tables().grants().find(grant_id);
}

void RmaTarget::on_notice(const FrameHeader& header, Bytes payload) {
  if (!has_notice_size(header)) {
    violation("it sent a notice of {} bytes", header.size);
  }
  Connection& connection = *connection_;
  connection.credits().rx(CreditKind::notices).spend(notice_cost(header.size - sizeof(NoticeBody)));
  connection.credits().rx(CreditKind::notices).review();
  if ((header.flags & flag::direct) != 0) {
    connection.stats().note_received();
    accept_direct_notice(header, payload);
    return;
  }
  GrantBase* grant = notice_target(header.word);
  const bool is_void = (header.flags & flag::unanswered) != 0 && last_write_failed_;
  queue_response(
      {.request_type = FrameType::put,
       .result = grant != nullptr || is_void ? AccessStatus::allowed : AccessStatus::revoked,
       .grant_id = header.word});
  if (grant != nullptr && !is_void) {
    grant->deliver(notice_from(connection, payload), connection);
  }
}

void RmaTarget::accept_direct_notice(const FrameHeader& header, Bytes payload) {
  const ImportedGrant* imported = find(header.word);
  SharedKeyTable* keys = connection_->bulk_paths().shared_keys();
  if (imported == nullptr || !imported->importer.linked() || keys == nullptr) {
    return;
  }
  // `collect_notices` may have accepted a later notice already.
  last_direct_notice_ = std::max(last_direct_notice_, body_in(payload).serial);
  keys->own_counter(SharedKeyTable::notice_counter)
      .store(last_direct_notice_, std::memory_order_release);
  imported->importer.grant->deliver(notice_from(*connection_, payload), *connection_);
}

void RmaTarget::collect_notices(std::optional<std::uint64_t> grant_id) {
  // Without a key, the peer sends no direct notice.
  if (grant_id ? find(*grant_id)->key.key == 0 : imported_.empty()) {
    return;
  }
  connection_->link().scan([&](const FrameHeader& header, Bytes payload) {
    if (header.type == static_cast<std::uint8_t>(FrameType::notice) &&
        (header.flags & flag::direct) != 0 && has_notice_size(header) &&
        header.word == grant_id.value_or(header.word)) {
      accept_direct_notice(header, payload);
    }
  });
}

}  // namespace verbline::detail
