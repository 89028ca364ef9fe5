#include "endpoint/grant/grant_state.hpp"

#include <utility>

#include "endpoint/grant/lease_state.hpp"
#include "endpoint/worker_tables.hpp"
#include "memory/atomic.hpp"

namespace verbline::detail {

GrantState::GrantState(WorkerTables& tables, std::shared_ptr<AccessRight> right,
                       std::vector<GrantedRegion> regions, DescriptorData data, std::string name)
    : GrantBase(
          tables, tables.grants().next_id(), std::move(right),
          std::make_shared<GrantMemory>(GrantShare{
              .regions = std::move(regions), .rights = data.access, .is_strict = data.strict})),
      data_(std::move(data)),
      name_(std::move(name)) {
  data_.grant_id = id();
  tables.grants().add(*this);
  this->right()->on_revoked([this, &loop = tables.loop()] { loop.submit(*this); });
}

void GrantState::check_lease(const Connection& peer, std::span<const ByteRange> ranges,
                             Access rights) const {
  const Bounds& bounds = right()->bounds();
  if (right()->is_revoked()) {
    throw Error(Errc::revoked, "lease: the grant is revoked");
  }
  if (peer.find_tables() != &tables()) {
    throw Error(Errc::invalid_argument, "lease: the endpoint is another worker's");
  }
  if (!peer.peer_caps().grants) {
    throw make_error(Errc::unsupported, "lease: {} has no leases", peer.peer_caps().protocol_name);
  }
  if (right()->mkey() != nullptr) {
    throw Error(Errc::unsupported, "lease: a grant of an mkey has no leases");
  }
  if (!allows(bounds.rights, rights)) {
    throw make_error(Errc::invalid_argument,
                     "lease: the grant's rights are '{}', so it cannot give '{}'",
                     to_string(bounds.rights), to_string(rights));
  }
  if (ranges.size() > max_lease_ranges) {
    throw make_error(Errc::invalid_argument, "lease: there are {} ranges, and the most is {}",
                     ranges.size(), max_lease_ranges);
  }
  std::uint64_t total = 0;
  for (const ByteRange& range : ranges) {
    if (end_of(range.offset, range.size) > bounds.size) {
      throw make_error(Errc::invalid_argument,
                       "lease: {} bytes at offset {} lie outside the grant of {} bytes", range.size,
                       range.offset, bounds.size);
    }
    if (allows(rights, Access::atomic) && !is_word_aligned(range.offset | range.size)) {
      throw make_error(Errc::invalid_argument,
                       "lease: the right 'atomic' needs multiples of 8, not {} bytes at offset {}",
                       range.size, range.offset);
    }
    total = end_of(total, range.size);
  }
  if (total > INT64_MAX) {
    throw Error(Errc::invalid_argument, "lease: the ranges have more than 2^63 bytes together");
  }
}

Ref<LeaseState> GrantState::lease(Connection& peer, std::span<const ByteRange> ranges,
                                  Access rights, const LeaseOptions& options) {
  check_lease(peer, ranges, rights);
  const auto leased =
      std::allocate_shared<GrantMemory>(RecyclingAllocator<GrantMemory>(), *memory(), ranges);
  auto lease = make_ref<LeaseState>(tables(), *this, leased, rights, peer);
  leases_.push_back(*lease);
  lease->open(peer, options.deadline.value_or(Clock::time_point::max()));
  return lease;
}

void GrantState::on_ended(Errc why) {
  tables().grants().remove(id());
  while (LeaseState* lease = leases_.pop_front()) {
    lease->end(why);
  }
}

void GrantState::on_closing() noexcept { tables().loop().withdraw(*this); }

}  // namespace verbline::detail
