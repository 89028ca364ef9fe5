#pragma once

#include <cstdint>
#include <verbline/peer_id.hpp>

namespace verbline {

/// Labels a message. All 64 bits are the user's.
using Tag = std::uint64_t;

/// The bits in which a message's tag must equal a receive's. Make one as `TagMask{0xff00}`.
enum class TagMask : std::uint64_t { any = 0, exact = ~std::uint64_t{0} };

/// Describes the message that a receive or a probe has matched.
struct TagInfo {
  Tag tag = 0;
  std::uint64_t length = 0;
  PeerId sender = PeerId::none;

  bool operator==(const TagInfo&) const = default;
};

}  // namespace verbline
