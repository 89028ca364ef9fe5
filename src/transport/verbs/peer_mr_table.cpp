#include "transport/verbs/peer_mr_table.hpp"

#include <utility>

#include "util/errors.hpp"

namespace verbline::detail::verbs {
namespace {

/// An address lies as far into a huge page as the memory does, so that the card can use those.
constexpr std::size_t alignment = 2 * mib;

}  // namespace

RemoteKey PeerMrTable::open(Bytes memory, Access rights) {
  const unsigned access =
      (allows(rights, Access::read) ? unsigned{IBV_ACCESS_REMOTE_READ} : 0U) |
      (allows(rights, Access::write) ? unsigned{IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE}
                                     : 0U);
  const std::lock_guard lock(mutex_);
  const std::uint64_t address = free_address_ + alignment + (address_of(memory.data()) % alignment);
  if (end_of(address, memory.size()) > INT64_MAX) {
    throw make_error(Errc::unsupported, "the connection has used up its addresses");
  }
  Mr region = ibv_->register_memory(domain_, memory, access, address);
  free_address_ = round_up(address + memory.size(), alignment);
  serial_ = serial_ == UINT32_MAX ? 1 : serial_ + 1;
  const std::uint64_t key = (std::uint64_t{serial_} << 32U) | region->rkey;
  open_.emplace(key, std::move(region));
  return {.address = address, .key = key};
}

void PeerMrTable::close_key(std::uint64_t key) noexcept {
  // Deregistering returns only once the card has done with the memory.
  const std::lock_guard lock(mutex_);
  open_.erase(key);
}

void PeerMrTable::close_all() noexcept {
  const std::lock_guard lock(mutex_);
  open_.clear();
  closed_ = true;
}

}  // namespace verbline::detail::verbs
