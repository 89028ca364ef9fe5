#include <algorithm>

#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/rma/grant_state.hpp"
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

NoticeBody notice_of(const AccessRequest& access, std::uint64_t serial = 0) noexcept {
  return {.value = access.options.notify.value_or(0),
          .length = access.progress->length,
          .serial = serial};
}

Notice notice_from(const Connection& sender, const NoticeBody& body) noexcept {
  return {.sender = sender.id(), .value = body.value, .length = body.length};
}

}  // namespace

/// Sends the notice of a direct copy, and ends the request. Returns false if the notice has to be
/// queued instead.
bool RmaInitiator::notify_directly(AccessRequest& access) {
  Connection& connection = *connection_;
  Import& import = *access.import;
  const NoticeBody body = notice_of(access, direct_notices_ + 1);
  if (!connection.is_open() || !notices_.empty() ||
      !connection.credits().tx(CreditKind::notices).has(notice_cost) ||
      !connection.tx_queue().send_now(
          frame(FrameType::notice, import.grant_id(), sizeof body, flag::direct), bytes_of(body))) {
    return false;
  }
  ++direct_notices_;
  connection.credits().tx(CreditKind::notices).spend(notice_cost);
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
      keys.peer_counter(SharedKeyTable::notice_counter).load() == body.serial) [[likely]] {
    connection.requests().finish(access);
  } else if (keys.peer_has_closed()) {
    // The connection is about to end, and the request will fail with that error.
    return false;
  } else {
    import.refuse();
    deny(access, AccessStatus::revoked);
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
    if (!credits.has(notice_cost)) {
      const CreditRequest wanted{.minimum = notice_cost, .target = access.import->grant_id()};
      credits.forget_refusal_unless_of(wanted);
      credits.send_request(wanted);
      return;
    }
    const NoticeBody body = notice_of(access);
    if (!connection_->tx_queue().put(frame(FrameType::notice, access.import->grant_id(),
                                           sizeof body, awaits_ack ? flag::unanswered : 0),
                                     bytes_of(body))) {
      return;
    }
    credits.spend(notice_cost);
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

void RmaTarget::on_notice(std::uint64_t grant_id, const NoticeBody& body, std::uint8_t flags) {
  Connection& connection = *connection_;
  connection.credits().rx(CreditKind::notices).spend(notice_cost);
  connection.credits().rx(CreditKind::notices).review();
  if ((flags & flag::direct) != 0) {
    connection.stats().note_received();
    accept_direct_notice(grant_id, body);
    return;
  }
  GrantState* grant =
      find(grant_id) != nullptr ? connection.tables().grants().find(grant_id) : nullptr;
  const bool is_void = (flags & flag::unanswered) != 0 && last_write_failed_;
  queue_response(
      {.request_type = FrameType::put,
       .result = grant != nullptr || is_void ? AccessStatus::allowed : AccessStatus::revoked});
  if (grant != nullptr && !is_void) {
    grant->deliver(notice_from(connection, body), connection);
  }
}

void RmaTarget::accept_direct_notice(std::uint64_t grant_id, const NoticeBody& body) {
  const ImportedGrant* imported = find(grant_id);
  if (imported == nullptr || !imported->importer.linked()) {
    return;
  }
  // `collect_notices` may have accepted a later notice already.
  last_direct_notice_ = std::max(last_direct_notice_, body.serial);
  connection_->bulk_paths()
      .shared_keys()
      ->own_counter(SharedKeyTable::notice_counter)
      .store(last_direct_notice_, std::memory_order_release);
  imported->importer.grant->deliver(notice_from(*connection_, body), *connection_);
}

void RmaTarget::collect_notices(std::optional<std::uint64_t> grant_id) {
  if (imported_.empty()) {
    return;
  }
  connection_->link().scan([&](const FrameHeader& header, Bytes payload) {
    if (header.type == static_cast<std::uint8_t>(FrameType::notice) &&
        (header.flags & flag::direct) != 0 && header.size == sizeof(NoticeBody) &&
        header.word == grant_id.value_or(header.word)) {
      accept_direct_notice(header.word, body_of<NoticeBody>(header, payload));
    }
  });
}

}  // namespace verbline::detail
