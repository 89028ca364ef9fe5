#include "protocol/access_pieces.hpp"
#include "protocol/connection.hpp"
#include "protocol/grant_state.hpp"
#include "protocol/hub.hpp"

// How the notice of a read or a write is sent, and how it reaches its grant.

namespace verbline::detail {
namespace {

NoticeBody notice_of(const AccessRequest& access) noexcept {
  return {.value = access.options.notify.value_or(0), .length = access.progress->length};
}

}  // namespace

bool AccessClient::notify_at_once(const AccessRequest& access) {
  Connection& connection = *connection_;
  const NoticeBody body = notice_of(access);
  if (connection.traits().buffered || !connection.is_open() || !notices_.empty() ||
      !connection.tx(CreditKind::notices).has(notice_cost) ||
      !connection.output().send_now(
          frame(FrameType::notice, access.import->grant_id(), sizeof body), bytes_of(body))) {
    return false;
  }
  connection.tx(CreditKind::notices).spend(notice_cost);
  connection.note_sent();
  connection.stay_awake();
  return true;
}

void AccessClient::produce_notices() {
  while (Request* request = notices_.first()) {
    AccessRequest& access = as_access(*request);
    // The owner remembers the outcome of the last write only, so other notices wait for the answer.
    const bool is_unanswered = access.progress->answers_due != 0;
    if (is_unanswered && (open_write_ != nullptr || due_[due_.size() - 1].id != access.id ||
                          due_[due_.size() - 1].asked != FrameType::put)) {
      return;
    }
    const NoticeBody body = notice_of(access);
    TxCredits& credits = connection_->tx(CreditKind::notices);
    if (!credits.has(notice_cost)) {
      credits.ask({.least = notice_cost, .target = access.import->grant_id()});
      return;
    }
    if (!connection_->output().put(frame(FrameType::notice, access.import->grant_id(), sizeof body,
                                         is_unanswered ? flag::unanswered : 0),
                                   bytes_of(body))) {
      return;
    }
    credits.spend(notice_cost);
    connection_->note_sent();
    notices_.pop_front();
    access.progress->notice_due = false;
    if (access.progress->answers_due == 0) {
      connection_->finish_when_flushed(access);
    }
  }
}

void AccessServer::on_notice(std::uint64_t grant_id, const NoticeBody& body, std::uint8_t flags) {
  Connection& connection = *connection_;
  connection.rx(CreditKind::notices).spend(notice_cost);
  connection.rx(CreditKind::notices).review();
  connection.note_received();
  GrantState* grant = find(grant_id) != nullptr ? connection.hub().find_grant(grant_id) : nullptr;
  if (grant != nullptr && !is_void_notice(flags)) {
    grant->deliver({.sender = connection.id(), .value = body.value, .length = body.length},
                   connection);
  }
}

}  // namespace verbline::detail
