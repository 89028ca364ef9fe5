#include <utility>
#include <verbline/context.hpp>

#include "connect/settings.hpp"
#include "memory/region_state.hpp"
#include "ucx/peers.hpp"
#include "util/errors.hpp"
#include "worker/context_info.hpp"

namespace verbline {
namespace {

std::shared_ptr<detail::RegionState> make_registered_region(MutableBytes memory, bool read_only) {
  if (memory.data() == nullptr && !memory.empty()) {
    throw detail::make_error(Errc::invalid_argument, "register_memory: the pointer is null");
  }
  return std::make_shared<detail::RegionState>(memory, read_only);
}

std::shared_ptr<detail::RegionState> add_to_index(std::shared_ptr<detail::RegionState> region,
                                                  const detail::Settings& settings) {
  settings.regions->add(region);
  region->set_index(settings.regions);
  return region;
}

}  // namespace

std::string_view version() noexcept { return VERBLINE_VERSION; }

std::string_view to_string(Encryption encryption) noexcept {
  switch (encryption) {
    case Encryption::required:
      return "required";
    case Encryption::off:
      return "off";
    case Encryption::automatic:
      break;
  }
  return "auto";
}

Context::Context(const ContextOptions& options, LogHook log)
    : settings_(std::make_shared<const detail::Settings>(options, std::move(log))) {}

Region Context::allocate(std::size_t size) const {
  return Region(add_to_index(std::make_shared<detail::RegionState>(size), *settings_));
}

Region Context::register_memory(MutableBytes memory) const {
  return Region(add_to_index(make_registered_region(memory, false), *settings_));
}

Region Context::register_read_only(Bytes memory) const {
  return Region(add_to_index(
      make_registered_region({const_cast<std::byte*>(memory.data()), memory.size()}, true),
      *settings_));
}

ContextInfo Context::info() const {
  ContextInfo info = detail::describe_context(*settings_);
  const std::vector<Feature> ucx = detail::ucx::features(*settings_);
  info.features.insert(info.features.end(), ucx.begin(), ucx.end());
  return info;
}

Transports Context::transports() const noexcept { return settings_->transports; }

}  // namespace verbline
