#include "endpoint/flow/connection_credits.hpp"

#include "endpoint/grant/grant_base.hpp"
#include "endpoint/worker_tables.hpp"

namespace verbline::detail {
namespace {

using enum CreditKind;

/// The credit that a stream is given while a receive waits for it, even if the budget is full.
constexpr std::size_t guaranteed_stream_credit = eager_cost(4 * kib);

/// The memory of an ended connection beyond its object: its strings, and its entries in tables.
constexpr std::size_t departed_overhead = 768;

}  // namespace

ConnectionCredits::ConnectionCredits(Connection& connection, CreditPools& budget) noexcept
    : peer_may_send_(connection.session().peer_may_send),
      rx_{RxCredits(connection, budget, messages), RxCredits(connection, budget, rndv),
          RxCredits(connection, budget, stream), RxCredits(connection, budget, notices)},
      tx_{TxCredits(connection, messages), TxCredits(connection, rndv),
          TxCredits(connection, stream), TxCredits(connection, notices)},
      connection_(&connection),
      driver_(&connection) {}

void ConnectionCredits::open() {
  for (const CreditKind kind : {messages, rndv, stream, notices}) {
    if (peer_may_send_ || kind == notices) {
      rx(kind).open();
    }
  }
}

void ConnectionCredits::on_frame(const FrameHeader& header, Bytes payload) {
  const CreditKind kind = credit_kind_in(header.flags);
  const auto type = static_cast<FrameType>(header.type);
  if (type == FrameType::credit_request) {
    const auto request = body_of<CreditRequest>(header, payload);
    if (kind != notices) {
      check(kind, 0);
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

void ConnectionCredits::close() noexcept {
  for (RxCredits& credits : rx_) {
    credits.close();
  }
}

/// The credit that the peer gets however full the budget is. It lets one frame at a time through to
/// a program that is reading.
std::size_t ConnectionCredits::guaranteed_credit(CreditKind kind) {
  const CreditRequest* request = rx(kind).pending_request();
  if (request == nullptr || rx(kind).held() != 0) {
    return 0;
  }
  if (kind == rndv) {
    return request->minimum > max_plain_rts && may_send_long_header(*request)
               ? rts_cost + max_am_header + call_id_size(AmRole::call)
               : max_plain_rts;
  }
  if (kind == stream) {
    return connection_->stream_in().is_awaited() ? guaranteed_stream_credit : 0;
  }
  if (kind == notices) {
    const GrantBase* grant = connection_->rma_target().notice_target(request->target);
    return grant == nullptr || !grant->has_unread() ? notice_cost(max_notice_data) : 0;
  }
  return 0;
}

/// An RTS with a long active-message header that does not fit in the pool gets credit only if a
/// receive waits for it. Peers then take turns, or else all of them would send their headers for
/// one receive.
bool ConnectionCredits::may_send_long_header(const CreditRequest& request) {
  CreditPools& budget = connection_->tables().budget();
  if (request.minimum <= budget.rndv().unpromised()) {
    return true;
  }
  if (const ActiveWord word(request.target);
      word.role != AmRole::response &&
      !connection_->tables().am().is_awaited(word.id, connection_->source_matched().am)) {
    return false;
  }
  if (budget.begin_header_turn(connection_->id())) {
    return true;
  }
  // The peer whose turn it is may have been stopped.
  connection_->stall_detector().watch();
  return false;
}

std::size_t ConnectionCredits::held() const noexcept {
  std::size_t total = departed_cost_;
  for (const RxCredits& credits : rx_) {
    total += credits.held();
  }
  return total;
}

std::uint64_t ConnectionCredits::stalls() const noexcept {
  std::uint64_t total = 0;
  for (const TxCredits& credits : tx_) {
    total += credits.stalls();
  }
  return total;
}

void ConnectionCredits::review_departed() noexcept {
  if (!connection_->has_tables()) {
    return;
  }
  WorkerTables& tables = connection_->tables();
  CreditPool& pool = tables.budget_for(connection_->peer_caps()).data();
  if (held() == departed_cost_) {
    pool.discharge(std::exchange(departed_cost_, 0));
    tables.endpoints().unlist(connection_->id());
  } else if (departed_cost_ == 0) {
    departed_cost_ = sizeof(Connection) + departed_overhead + connection_->private_data().size();
    pool.charge(departed_cost_);
    tables.endpoints().list(*connection_);
  }
}

}  // namespace verbline::detail
