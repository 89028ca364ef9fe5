#include <utility>
#include <verbline/lease.hpp>

#include "endpoint/grant/lease_state.hpp"
#include "util/held.hpp"

namespace verbline {

Lease::Lease(detail::Ref<detail::LeaseState> state) noexcept : state_(std::move(state)) {}

Lease& Lease::operator=(Lease&& other) noexcept {
  Lease old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

Lease::~Lease() {
  if (state_) {
    state_->close(Errc::revoked);
  }
}

LeaseKey Lease::key() const {
  return detail::Internals::make<LeaseKey>(held(state_, "key", "lease").key());
}

NextNotice Lease::next_notice() {
  return NextNotice(std::in_place,
                    detail::Ref<detail::GrantBase>(held(state_, "next_notice", "lease")));
}

std::optional<Notice> Lease::try_next_notice() {
  return held(state_, "try_next_notice", "lease").take_notice();
}

void Lease::revoke() { held(state_, "revoke", "lease").revoke(); }

}  // namespace verbline
