#include "transport/verbs/peer_mr_table.hpp"

#include "util/errors.hpp"

namespace verbline::detail::verbs {
namespace {

/// An IOVA has the same offset within a huge page as its memory, so that the card can map huge
/// pages.
constexpr std::size_t iova_alignment = 2 * mib;

}  // namespace

RemoteKey PeerMrTable::open(Bytes memory, Access rights) {
  const unsigned access =
      (allows(rights, Access::read) ? unsigned{IBV_ACCESS_REMOTE_READ} : 0U) |
      (allows(rights, Access::write) ? unsigned{IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE}
                                     : 0U);
  const std::uint64_t iova =
      next_iova_ + iova_alignment + (address_of(memory.data()) % iova_alignment);
  if (end_of(iova, memory.size()) > INT64_MAX) {
    throw make_error(Errc::unsupported, "the connection has used up its addresses");
  }
  const Entry mr = add(memory, access, iova);
  next_iova_ = round_up(iova + memory.size(), iova_alignment);
  return {.address = iova, .key = mr.id};
}

}  // namespace verbline::detail::verbs
