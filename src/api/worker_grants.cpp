#include <algorithm>
#include <memory>
#include <utility>
#include <vector>
#include <verbline/mkey.hpp>
#include <verbline/worker.hpp>

#include "endpoint/grant/grant_state.hpp"
#include "qp/qp.hpp"
#include "util/held.hpp"
#include "worker/worker_core.hpp"

// The functions of `Worker` that make grants.

namespace verbline {
namespace {

using detail::Ref;
using detail::WorkerCore;
using detail::WorkerGuard;

detail::Bounds bounds_within(std::uint64_t size, Access access, const GrantOptions& options) {
  return {.size = options.size.value_or(size - std::min(options.offset, size)), .rights = access};
}

Ref<detail::GrantState> make_grant(WorkerCore& worker, std::shared_ptr<detail::AccessRight> right,
                                   std::vector<detail::GrantedRegion> regions,
                                   const GrantOptions& options) {
  detail::DescriptorData data = worker.connection_manager("grant").served_address();
  data.kind = Descriptor::Kind::grant;
  data.secret = detail::random_value<detail::Secret>();
  data.size = right->bounds().size;
  data.access = right->bounds().rights;
  data.strict = options.strict || right->mkey() != nullptr;
  data.allow_messages = options.allow_messages;
  const WorkerGuard locked(worker.loop());
  return detail::make_ref<detail::GrantState>(worker.tables(), std::move(right), std::move(regions),
                                              std::move(data), std::string(options.name));
}

std::shared_ptr<detail::AccessRight> access_right_for(const WorkerCore& worker,
                                                      const detail::KeyedMkey& mkey, Access access,
                                                      const GrantOptions& options) {
  if (&mkey.device() != &worker.device()) {
    throw Error(Errc::invalid_argument, "the mkey is another worker's");
  }
  const WorkerGuard locked(worker.loop());
  worker.device().refresh();
  return detail::AccessRight::create(
      mkey.state, options.offset,
      bounds_within(mkey.state->settings()->wire_size(), access, options));
}

void check_region_list(std::size_t count, const GrantOptions& options) {
  if (count == 0 || count > max_grant_regions) {
    throw detail::make_error(Errc::invalid_argument,
                             "there are {} regions, and there must be 1 to {}", count,
                             max_grant_regions);
  }
  if (options.offset != 0 || options.size) {
    throw Error(Errc::invalid_argument,
                "a grant of a list covers all of each region; use a lease for a part");
  }
}

}  // namespace

Grant Worker::grant(const Region& region, Access access, const GrantOptions& options) {
  core().check_alive("grant");
  if (region.state_ == nullptr) {
    throw detail::empty_handle("grant", "region");
  }
  try {
    const detail::Bounds bounds = bounds_within(region.size(), access, options);
    return Grant(make_grant(
        core(), detail::AccessRight::create(region.state_, options.offset, bounds),
        {{.state = region.state_, .offset = options.offset, .size = bounds.size}}, options));
  } catch (const Error& error) {
    throw detail::in_context("grant", error);
  }
}

Grant Worker::grant(std::span<const Region> regions, Access access, const GrantOptions& options) {
  std::vector<const Region*> pointers;
  for (const Region& region : regions) {
    pointers.push_back(&region);
  }
  return grant(pointers, access, options);
}

Grant Worker::grant(std::span<const Region* const> regions, Access access,
                    const GrantOptions& options) {
  core().check_alive("grant");
  try {
    check_region_list(regions.size(), options);
    std::vector<std::shared_ptr<detail::RegionState>> states;
    std::vector<detail::GrantedRegion> granted;
    for (const Region* region : regions) {
      if (region == nullptr || region->size() == 0) {
        throw detail::make_error(Errc::invalid_argument, "region {} of the list is empty",
                                 states.size());
      }
      states.push_back(region->state_);
      granted.push_back({.state = region->state_, .size = region->size()});
    }
    return Grant(make_grant(core(), detail::AccessRight::create(states, access), std::move(granted),
                            options));
  } catch (const Error& error) {
    throw detail::in_context("grant", error);
  }
}

Grant Worker::grant(const Mkey& mkey, Access access, const GrantOptions& options) {
  core().check_alive("grant");
  const detail::KeyedMkey& keyed = held(mkey.mkey_.ref(), "grant", "mkey");
  try {
    return Grant(make_grant(core(), access_right_for(core(), keyed, access, options), {}, options));
  } catch (const Error& error) {
    throw detail::in_context("grant", error);
  }
}

}  // namespace verbline
