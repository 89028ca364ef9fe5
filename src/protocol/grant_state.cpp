#include "protocol/grant_state.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "protocol/connection.hpp"
#include "protocol/hub.hpp"

namespace verbline::detail {
namespace {

/// Nothing tells when a stopped peer goes on, so a revocation that waits for one has to look.
constexpr std::chrono::milliseconds revoke_retry(5);

}  // namespace

GrantState::GrantState(Hub& hub, std::shared_ptr<Permit> permit, DescriptorData data)
    : hub_(&hub), permit_(std::move(permit)), data_(std::move(data)) {
  data_.grant_id = hub.add_grant(*this);
  permit_->on_revoked([this, &loop = hub.loop()] { loop.submit(*this); });
}

Baton* GrantState::baton() const noexcept { return hub_ != nullptr ? &hub_->loop() : nullptr; }

void GrantState::deliver(const Notice& notice, Connection& from) {
  offer({.notice = notice, .from = &from, .arrival = ++arrivals_});
}

void GrantState::take_back(const NoticeRequest& request) {
  const Entry entry(baton());
  if (hub_ != nullptr) {
    const Ref<Connection> from = hub_->find(request.notice.sender);
    from->expose();
    offer({.notice = request.notice, .from = from.get(), .arrival = request.arrival});
  }
}

void GrantState::offer(const Unread& unread) {
  if (NoticeRequest* request = waits_.pop_front()) {
    request->notice = unread.notice;
    request->arrival = unread.arrival;
    hub_->loop().finish(*request);
    return;
  }
  if (unread.arrival == arrivals_) [[likely]] {
    unread_.push_back(unread);
  } else {
    unread_.insert(std::ranges::upper_bound(unread_, unread.arrival, {}, &Unread::arrival), unread);
  }
  unread.from->hold(CreditKind::notices, notice_cost);
}

GrantState::Unread GrantState::pop_oldest() {
  const Unread oldest = unread_.front();
  unread_.pop_front();
  oldest.from->release(CreditKind::notices, notice_cost);
  if (unread_.empty()) {
    // A grant without an unread notice may always be sent one.
    hub_->budget().data().retry_awaited();
  }
  return oldest;
}

std::optional<Notice> GrantState::take_notice() {
  const Entry entry(baton());
  return unread_.empty() ? std::nullopt : std::optional(pop_oldest().notice);
}

void GrantState::await_notice(NoticeRequest& request) {
  const Entry entry(baton());
  if (!unread_.empty()) {
    const Unread oldest = pop_oldest();
    request.notice = oldest.notice;
    request.arrival = oldest.arrival;
    request.finish();
  } else if (permit_->is_revoked()) {
    request.fail(no_more_notices());
  } else {
    waits_.push_back(request);
  }
}

void GrantState::cancel(NoticeRequest& request, Errc why) {
  const Entry entry(baton());
  if (!request.done()) {
    request.unlink();
    request.fail(stopped_error("next_notice", why));
  }
}

bool GrantState::revoke(Patience patience) {
  const Entry entry(baton());
  permit_->on_revoked(nullptr);
  const bool settled = permit_->revoke(patience);
  if (hub_ != nullptr) {
    hub_->remove_grant(data_.grant_id);
  }
  while (NoticeRequest* request = waits_.pop_front()) {
    request->fail(no_more_notices());
  }
  return settled;
}

void GrantState::close(Errc why) noexcept {
  if (hub_ == nullptr) {
    return;
  }
  const Entry entry(baton());
  ended_by_ = why;
  revoke(Patience::while_running);
  while (take_notice()) {
  }
  hub_->loop().withdraw(*this);
  Hook<Hub>::unlink();
  hub_ = nullptr;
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
  if (grant->revoke(Patience::moment)) {
    finish();
  } else {
    scheduler().start_timer(*this, Clock::now() + revoke_retry);
  }
}

void RevokeRequest::expire(Errc why) {
  if (why == Errc::timed_out) {
    start();
  } else {
    stop(why);
  }
}

void RevokeRequest::stop(Errc why) {
  scheduler().stop_timer(*this);
  fail(stopped_error("revoke, while a peer was stopped in the middle of a copy", why));
}

}  // namespace verbline::detail
