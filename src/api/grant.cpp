#include <utility>
#include <verbline/endpoint.hpp>
#include <verbline/grant.hpp>

#include "endpoint/connection.hpp"
#include "endpoint/grant/lease_state.hpp"
#include "util/held.hpp"

namespace verbline {

Grant::Grant(detail::Ref<detail::GrantState> state) noexcept : state_(std::move(state)) {}

Grant& Grant::operator=(Grant&& other) noexcept {
  Grant old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

Grant::~Grant() {
  if (state_) {
    state_->close(Errc::revoked);
  }
}

Descriptor Grant::descriptor() const& {
  return detail::make_descriptor(held(state_, "descriptor", "grant").data());
}

NextNotice Grant::next_notice() {
  return NextNotice(std::in_place,
                    detail::Ref<detail::GrantBase>(held(state_, "next_notice", "grant")));
}

std::optional<Notice> Grant::try_next_notice() {
  return held(state_, "try_next_notice", "grant").take_notice();
}

GrantRevoke Grant::revoke() {
  return GrantRevoke(std::in_place,
                     detail::Ref<detail::GrantBase>(held(state_, "revoke", "grant")));
}

Lease Grant::lease(const Endpoint& peer, std::span<const ByteRange> ranges, Access access,
                   const LeaseOptions& options) {
  detail::GrantState& grant = held(state_, "lease", "grant");
  detail::Connection& connection = held(peer.connection_, "lease", "endpoint");
  const detail::WorkerGuard locked(grant.worker_lock());
  return Lease(grant.lease(connection, ranges, access, options));
}

GrantCounters Grant::counters() const {
  const detail::GrantState& grant = held(state_, "counters", "grant");
  const detail::WorkerGuard locked(grant.worker_lock());
  return grant.memory()->share().counters;
}

}  // namespace verbline
