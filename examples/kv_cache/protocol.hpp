#pragma once

// The calls between the store and its clients. A block has one page in each layer of a model.
// Blocks are never sent in messages: the store leases a block's pages, and the client reads or
// writes them in one batch, with a notice.

#include <cstddef>
#include <cstdint>
#include <verbline/verbline.hpp>

namespace vl = verbline;

namespace kv {

inline constexpr std::size_t layer_count = 80;
inline constexpr std::size_t page_size = 4096;
inline constexpr std::size_t block_size = layer_count * page_size;

using Key = std::uint64_t;

/// A call with a `Request` as its header. The header of the response is a `vl::LeaseKey`, which is
/// empty if the key is absent or no block is free. A client's calls are served one at a time.
inline constexpr vl::AmId request_id = 1;

enum class Verb : std::uint32_t { put, get };

struct Request {
  Key key = 0;
  Verb verb = Verb::get;
  /// After this many milliseconds, the lease revokes itself.
  std::uint32_t lease_ms = 0;
};

}  // namespace kv
