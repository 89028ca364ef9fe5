#include <utility>
#include <verbline/region.hpp>

#include "memory/region_state.hpp"

namespace verbline {

Region::Region(std::shared_ptr<detail::RegionState> state) noexcept
    : state_(std::move(state)), bytes_(state_->bytes()) {}

Region::Region(Region&& other) noexcept
    : state_(std::move(other.state_)), bytes_(std::exchange(other.bytes_, {})) {}

Region& Region::operator=(Region&& other) noexcept {
  Region old(std::move(other));
  std::swap(state_, old.state_);
  std::swap(bytes_, old.bytes_);
  return *this;
}

Region::~Region() {
  if (state_ != nullptr) {
    state_->close();
  }
}

}  // namespace verbline
