#include "endpoint/grant/grant_base.hpp"

#include <algorithm>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

GrantBase::GrantBase(WorkerTables& tables, std::uint64_t id, std::shared_ptr<AccessRight> right,
                     std::shared_ptr<GrantMemory> memory)
    : tables_(&tables), id_(id), right_(std::move(right)), memory_(std::move(memory)) {
  tables.grants().attach(*this);
}

WorkerLock* GrantBase::worker_lock() const noexcept {
  return tables_ != nullptr ? &tables_->loop() : nullptr;
}

void GrantBase::add(DirectImporter& importer, Connection& connection) noexcept {
  importer.connection = &connection;
  importer.grant = this;
  direct_importers_.push_back(importer);
}

void GrantBase::deliver(Notice notice, Connection& from) {
  complete_or_queue({.notice = std::move(notice), .from = &from, .arrival = ++arrivals_});
}

void GrantBase::take_back(NoticeRequest& request) {
  const WorkerGuard locked(worker_lock());
  if (tables_ != nullptr) {
    const Ref<Connection> from = tables_->endpoints().find(request.notice.sender);
    from->mark_public();
    complete_or_queue(
        {.notice = std::move(request.notice), .from = from.get(), .arrival = request.arrival});
  }
}

void GrantBase::complete_or_queue(Unread unread) {
  if (NoticeRequest* request = waits_.pop_front()) {
    request->notice = std::move(unread.notice);
    request->arrival = unread.arrival;
    tables_->loop().finish(*request);
    return;
  }
  Connection& from = *unread.from;
  const std::size_t cost = notice_cost(unread.notice.data.size());
  if (unread.arrival == arrivals_) [[likely]] {
    unread_.push_back(std::move(unread));
  } else {
    const auto next = std::ranges::upper_bound(unread_, unread.arrival, {}, &Unread::arrival);
    unread_.insert(next, std::move(unread));
  }
  from.credits().hold(CreditKind::notices, cost);
}

GrantBase::Unread GrantBase::pop_oldest() {
  Unread oldest = std::move(unread_.front());
  unread_.pop_front();
  oldest.from->credits().release(CreditKind::notices, notice_cost(oldest.notice.data.size()));
  if (unread_.empty()) {
    // A peer is guaranteed credit for one notice to a grant that has no unread notice.
    tables_->budget().data().retry_awaited();
  }
  return oldest;
}

/// Another thread may have revoked the access right, and its `RemoteCall` may not have run yet.
void GrantBase::check_revoked() {
  if (right_->is_revoked()) [[unlikely]] {
    end(Errc::revoked);
  }
}

std::optional<Notice> GrantBase::take_notice() {
  const WorkerGuard locked(worker_lock());
  check_revoked();
  return unread_.empty() ? std::nullopt : std::optional(pop_oldest().notice);
}

void GrantBase::await_notice(NoticeRequest& request) {
  const WorkerGuard locked(worker_lock());
  check_revoked();
  if (!unread_.empty()) {
    Unread oldest = pop_oldest();
    request.notice = std::move(oldest.notice);
    request.arrival = oldest.arrival;
    request.finish();
  } else if (ended_by_ != no_error) {
    request.fail(no_more_notices(ended_by_));
  } else {
    waits_.push_back(request);
  }
}

void GrantBase::cancel(NoticeRequest& request, Errc why) {
  const WorkerGuard locked(worker_lock());
  if (!request.done()) {
    request.unlink();
    request.fail(stopped_error("next_notice", why));
  }
}

void GrantBase::end(Errc why) {
  if (ended_by_ != no_error) {
    return;
  }
  ended_by_ = why;
  right_->on_revoked(nullptr);
  right_->revoke();
  while (DirectImporter* importer = direct_importers_.first()) {
    importer->connection->rma_target().collect_notices(id_);
    importer->unlink();
  }
  on_ended(why);
  // Notices that wait for credit can be refused now.
  tables_->budget().data().retry_awaited();
  while (NoticeRequest* request = waits_.pop_front()) {
    tables_->loop().fail(*request, no_more_notices(why));
  }
}

void GrantBase::revoke() {
  const WorkerGuard locked(worker_lock());
  end(Errc::revoked);
}

void GrantBase::close(Errc why) noexcept {
  if (tables_ == nullptr) {
    return;
  }
  const WorkerGuard locked(worker_lock());
  while (direct_importers_.pop_front() != nullptr) {
  }
  end(why);
  ended_by_ = why;
  while (!unread_.empty()) {
    pop_oldest();
  }
  on_closing();
  Hook<GrantTable>::unlink();
  tables_ = nullptr;
}

Error GrantBase::no_more_notices(Errc why) const { return stopped_error("next_notice", why); }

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
