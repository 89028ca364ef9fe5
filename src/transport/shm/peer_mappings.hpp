#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <verbline/detail/ref.hpp>

#include "util/os/mapping.hpp"

namespace verbline::detail::shm {

/// One peer's allocated regions, each mapped once for all the imports that may write to it and once
/// for those that may not. It outlives the mappings that it gives out.
class PeerMappings : NonMovable {
 public:
  /// Maps the whole of `file`, the memfd of the region that the peer has at `peer_address`. Throws
  /// if it cannot, or if peers' regions have used up their part of `vm.max_map_count`.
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
