#include <utility>
#include <verbline/grant.hpp>

#include "endpoint/rma/grant_state.hpp"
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
  return NextNotice(std::in_place, detail::Ref(held(state_, "next_notice", "grant")));
}

std::optional<Notice> Grant::try_next_notice() {
  return held(state_, "try_next_notice", "grant").take_notice();
}

GrantRevoke Grant::revoke() {
  return GrantRevoke(std::in_place, detail::Ref(held(state_, "revoke", "grant")));
}

}  // namespace verbline
