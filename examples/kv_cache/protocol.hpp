#pragma once

// The messages between the store and its clients. Pages are never sent in messages: the store lends
// a page through a grant, and the client reads or writes the page with a notice.

#include <cstddef>
#include <cstdint>
#include <verbline/verbline.hpp>

namespace vl = verbline;

namespace kv {

inline constexpr std::size_t page_size = std::size_t{256} << 10U;

using Key = std::uint64_t;

/// From a client, with a `Request` as its header. A client has one outstanding request at a time.
inline constexpr vl::AmId request_id = 1;

/// From the store, with the token of a grant as its header. An empty header means that the key is
/// absent, or that no page is free.
inline constexpr vl::AmId loan_id = 2;

/// From the store, when the loan for a `put` has ended.
enum class Verdict : std::uint8_t { dropped, kept };
inline constexpr vl::AmId verdict_id = 3;

enum class Verb : std::uint32_t { put, get };

struct Request {
  Key key = 0;
  Verb verb = Verb::get;
  /// After this many milliseconds, the store revokes the grant.
  std::uint32_t loan_ms = 0;
};

}  // namespace kv
