#pragma once

#include <cstddef>
#include <cstdint>

#include "endpoint/message/unexpected_queue.hpp"
#include "util/with_payload.hpp"

namespace verbline::detail {

/// The descriptor of a tagged message that no receive has taken yet. The payload follows the
/// descriptor in memory, unless the message uses rendezvous.
struct TagDesc : UnexpectedMsg {
  using Owner = PayloadOwner<TagDesc>;

  static Owner create(Connection& from, Tag tag, std::uint64_t arrival, std::size_t size);

  [[nodiscard]] TagInfo info() const noexcept;
  [[nodiscard]] MutableBytes bytes() noexcept { return {payload_behind(*this), size}; }

  std::size_t size = 0;
};

}  // namespace verbline::detail
