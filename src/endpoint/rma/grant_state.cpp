#include "endpoint/rma/grant_state.hpp"

#include <algorithm>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

GrantState::GrantState(WorkerTables& tables, std::shared_ptr<AccessRight> right,
                       DescriptorData data)
    : tables_(&tables), right_(std::move(right)), data_(std::move(data)) {
  data_.grant_id = tables.grants().add(*this);
  right_->on_revoked([this, &loop = tables.loop()] { loop.submit(*this); });
}

WorkerLock* GrantState::worker_lock() const noexcept {
  return tables_ != nullptr ? &tables_->loop() : nullptr;
}

void GrantState::add(DirectImporter& importer, Connection& connection) noexcept {
  importer.connection = &connection;
  importer.grant = this;
  direct_importers_.push_back(importer);
}

void GrantState::deliver(const Notice& notice, Connection& from) {
  complete_or_queue({.notice = notice, .from = &from, .arrival = ++arrivals_});
}

void GrantState::take_back(const NoticeRequest& request) {
  const WorkerGuard locked(worker_lock());
  if (tables_ != nullptr) {
    const Ref<Connection> from = tables_->endpoints().find(request.notice.sender);
    from->mark_public();
    complete_or_queue({.notice = request.notice, .from = from.get(), .arrival = request.arrival});
  }
}

void GrantState::complete_or_queue(const Unread& unread) {
  if (NoticeRequest* request = waits_.pop_front()) {
    request->notice = unread.notice;
    request->arrival = unread.arrival;
    tables_->loop().finish(*request);
    return;
  }
  if (unread.arrival == arrivals_) [[likely]] {
    unread_.push_back(unread);
  } else {
    unread_.insert(std::ranges::upper_bound(unread_, unread.arrival, {}, &Unread::arrival), unread);
  }
  unread.from->credits().hold(CreditKind::notices, notice_cost);
}

GrantState::Unread GrantState::pop_oldest() {
  const Unread oldest = unread_.front();
  unread_.pop_front();
  oldest.from->credits().release(CreditKind::notices, notice_cost);
  if (unread_.empty()) {
    // A peer is guaranteed credit for one notice to a grant that has no unread notice.
    tables_->budget().data().retry_awaited();
  }
  return oldest;
}

/// Another thread may have revoked the access right, and its `RemoteCall` may not have run yet.
void GrantState::check_revoked() {
  if (!direct_importers_.empty() && right_->is_revoked()) [[unlikely]] {
    revoke();
  }
}

std::optional<Notice> GrantState::take_notice() {
  const WorkerGuard locked(worker_lock());
  check_revoked();
  return unread_.empty() ? std::nullopt : std::optional(pop_oldest().notice);
}

void GrantState::await_notice(NoticeRequest& request) {
  const WorkerGuard locked(worker_lock());
  const bool is_revoked = right_->is_revoked();
  check_revoked();
  if (!unread_.empty()) {
    const Unread oldest = pop_oldest();
    request.notice = oldest.notice;
    request.arrival = oldest.arrival;
    request.finish();
  } else if (is_revoked) {
    request.fail(no_more_notices());
  } else {
    waits_.push_back(request);
  }
}

void GrantState::cancel(NoticeRequest& request, Errc why) {
  const WorkerGuard locked(worker_lock());
  if (!request.done()) {
    request.unlink();
    request.fail(stopped_error("next_notice", why));
  }
}

void GrantState::revoke() {
  const WorkerGuard locked(worker_lock());
  right_->on_revoked(nullptr);
  right_->revoke();
  while (DirectImporter* importer = direct_importers_.first()) {
    importer->connection->rma_target().collect_notices(data_.grant_id);
    importer->unlink();
  }
  if (tables_ != nullptr) {
    tables_->grants().remove(data_.grant_id);
    // Notices that wait for credit can be refused now.
    tables_->budget().data().retry_awaited();
  }
  while (NoticeRequest* request = waits_.pop_front()) {
    request->fail(no_more_notices());
  }
}

void GrantState::close(Errc why) noexcept {
  if (tables_ == nullptr) {
    return;
  }
  const WorkerGuard locked(worker_lock());
  ended_by_ = why;
  while (direct_importers_.pop_front() != nullptr) {
  }
  revoke();
  while (take_notice()) {
  }
  tables_->loop().withdraw(*this);
  Hook<GrantTable>::unlink();
  tables_ = nullptr;
}

Error GrantState::no_more_notices() const { return stopped_error("next_notice", ended_by_); }

void NoticeRequest::start() { grant->await_notice(*this); }

void NoticeRequest::stop(Errc why) { grant->cancel(*this, why); }

void NoticeRequest::restore() {
  if (arrival != 0) {
    grant->take_back(*this);
    arrival = 0;
  }
}

void RevokeRequest::start() {
  grant->revoke();
  finish();
}

}  // namespace verbline::detail
