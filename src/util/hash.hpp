#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <unordered_map>
#include <utility>

#include "util/crypto.hpp"
#include "util/recycler.hpp"

namespace verbline::detail {

/// Multiply-shift hashing for numbers that a peer chooses. The multiplier is secret, so the peer
/// cannot force collisions. Only the high bits of `mix` are well distributed.
class SeededHash {
 public:
  [[nodiscard]] std::uint64_t mix(std::uint64_t value) const noexcept {
    return value * multiplier_;
  }
  std::size_t operator()(std::uint64_t value) const noexcept { return mix(value) >> 32U; }

 private:
  std::uint64_t multiplier_ = random_value<std::uint64_t>() | 1U;
};

/// A hash map whose keys are ids that a peer chooses. It allocates nothing in a steady state.
template <class T>
using IdMap = std::unordered_map<std::uint64_t, T, SeededHash, std::equal_to<>,
                                 RecyclingAllocator<std::pair<const std::uint64_t, T>>>;

}  // namespace verbline::detail
