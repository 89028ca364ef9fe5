#pragma once

// What the store and its clients say to each other. Pages never travel in messages: the store lends
// one through a grant, and the client reads or writes it with a notice.

#include <cstddef>
#include <cstdint>
#include <verbline/verbline.hpp>

namespace vl = verbline;

namespace kv {

inline constexpr std::size_t page_size = std::size_t{256} << 10U;

using Key = std::uint64_t;

/// From a client, with a `Request` as its header. A client has one open at a time.
inline constexpr vl::AmId request_id = 1;

/// From the store, with the token of a grant as its header. An empty one says that the key is
/// absent, or that no page is free.
inline constexpr vl::AmId loan_id = 2;

/// From the store, when the loan for a `put` has ended.
enum class Verdict : std::uint8_t { dropped, kept };
inline constexpr vl::AmId verdict_id = 3;

enum class Verb : std::uint32_t { put, get };

struct Request {
  Key key = 0;
  Verb verb = Verb::get;
  /// After so long the store takes the page back.
  std::uint32_t loan_ms = 0;
};

}  // namespace kv
