#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "endpoint/message/unexpected_queue.hpp"

namespace verbline::detail {

/// A tagged message that no receive has taken yet. Its bytes follow it in memory, unless it has
/// only been announced.
struct TagDesc : UnexpectedMsg {
  struct Deleter {
    void operator()(TagDesc* desc) const noexcept;
  };
  using Owner = std::unique_ptr<TagDesc, Deleter>;

  static Owner create(Connection& from, Tag tag, std::uint64_t arrival, std::size_t size);

  [[nodiscard]] TagInfo info() const noexcept;
  [[nodiscard]] MutableBytes bytes() noexcept {
    return {reinterpret_cast<std::byte*>(this + 1), size};
  }

  std::size_t size = 0;
};

}  // namespace verbline::detail
