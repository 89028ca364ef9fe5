#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <verbline/detail/ref.hpp>

#include "util/os/mapping.hpp"

namespace verbline::detail::shm {

/// Caches the mappings of one peer's allocated regions. Each region is mapped once for all writable
/// imports, and once for all read-only imports. This object must outlive the mappings that it
/// returns.
class PeerMappings : NonMovable {
 public:
  /// Maps the whole of `file`, the memfd of the region that the peer has at `peer_address`. Throws
  /// if the mapping fails, or if peers' regions have used up their quota of `vm.max_map_count`.
  std::shared_ptr<const Mapping> map(const Fd& file, std::uint64_t peer_address, bool writable);

 private:
  struct Key {
    auto operator<=>(const Key&) const = default;

    std::uint64_t inode = 0;
    std::uint64_t size = 0;
    /// Before Linux 5.9 two memfds can have the same inode number.
    std::uint64_t peer_address = 0;
    bool writable = false;
  };
  class Shared;

  std::map<Key, std::weak_ptr<const Mapping>> mappings_;
};

}  // namespace verbline::detail::shm
