#include "endpoint/connection.hpp"
#include "endpoint/rma/grant_state.hpp"
#include "endpoint/worker_tables.hpp"

// A connection's credit, and what its peer takes of the budget.

namespace verbline::detail {
namespace {

using enum CreditKind;

/// The credit that a stream has while a receive waits for it, even if the budget is full.
constexpr std::size_t guaranteed_stream_credit = eager_cost(4 * kib);

/// What keeps an ended connection beside its object: its texts, and its entries in tables.
constexpr std::size_t departed_overhead = 768;

}  // namespace

std::array<RxCredits, credit_kinds> Connection::make_rx(CreditPools& budget) noexcept {
  return {RxCredits(*this, budget, messages), RxCredits(*this, budget, rndv),
          RxCredits(*this, budget, stream), RxCredits(*this, budget, notices)};
}

void Connection::open_credits() {
  for (const CreditKind kind : {messages, rndv, stream, notices}) {
    if (session_.peer_may_send || kind == notices) {
      rx(kind).open();
    }
  }
}

void Connection::on_credit_frame(const FrameHeader& header, Bytes payload) {
  const CreditKind kind = credit_kind_in(header.flags);
  const auto type = static_cast<FrameType>(header.type);
  if (type == FrameType::credit_request) {
    const auto request = body_of<CreditRequest>(header, payload);
    if (kind != notices) {
      admit(kind, 0);
    }
    rx(kind).on_request(request);
  } else if (header.size != 0) {
    violation("it sent a frame of type {} with {} bytes", header.type, header.size);
  } else if (type == FrameType::credit) {
    tx(kind).on_credit(header.word, (header.flags & flag::refused) != 0);
  } else if (type == FrameType::reclaim) {
    tx(kind).on_reclaim(header.word);
  } else {
    rx(kind).on_refund(header.word);
  }
}

void Connection::produce_credits() {
  for (const CreditKind kind : {messages, rndv, stream, notices}) {
    if (rx(kind).is_due()) [[unlikely]] {
      rx(kind).produce(guaranteed_credit(kind));
    }
  }
}

/// The credit that the peer may have however full the budget is. With it, one frame at a time gets
/// through to a program that is reading.
std::size_t Connection::guaranteed_credit(CreditKind kind) {
  const CreditRequest* request = rx(kind).pending_request();
  if (request == nullptr || rx(kind).held() != 0) {
    return 0;
  }
  if (kind == rndv) {
    return request->minimum > max_plain_rts && may_send_long_header(*request)
               ? rts_cost + max_am_header
               : max_plain_rts;
  }
  if (kind == stream) {
    return stream_in_.is_awaited() ? guaranteed_stream_credit : 0;
  }
  if (kind == notices) {
    const GrantState* grant = tables_->find_grant(request->target);
    return grant == nullptr || !grant->has_unread() ? notice_cost : 0;
  }
  return 0;
}

/// A long header that does not fit in the pool needs a receive that waits for it. Peers then take
/// turns, or else all of them would send their headers for one receive.
bool Connection::may_send_long_header(const CreditRequest& request) {
  CreditPools& budget = tables_->budget();
  if (request.minimum <= budget.rndv().unpromised()) {
    return true;
  }
  if (!tables_->am().is_awaited(static_cast<AmId>(request.target), am_queues_)) {
    return false;
  }
  if (budget.begin_header_turn(id_)) {
    return true;
  }
  // The peer whose turn it is may have been stopped.
  watch_silence();
  return false;
}

std::size_t Connection::held() const noexcept {
  std::size_t total = departed_cost_;
  for (const RxCredits& credits : rx_) {
    total += credits.held();
  }
  return total;
}

void Connection::discard_unread() {
  keeps_unread_ = false;
  receiver_.discard_unread();
}

/// A connection without a link stays known, and counts against the budget, while its peer has left
/// something unread.
void Connection::review_departed() noexcept {
  if (tables_ == nullptr) {
    return;
  }
  CreditPool& pool = tables_->budget_for(traits().transport).data();
  if (held() == departed_cost_) {
    pool.discharge(std::exchange(departed_cost_, 0));
    tables_->forget(id_);
  } else if (departed_cost_ == 0) {
    departed_cost_ = sizeof(Connection) + departed_overhead;
    pool.charge(departed_cost_);
    tables_->remember(*this);
  }
}

}  // namespace verbline::detail
