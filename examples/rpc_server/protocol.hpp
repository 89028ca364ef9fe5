#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/verbline.hpp>

namespace vl = verbline;

namespace rpc {

/// The one method: a call with a `Request` as its header. The header of the response is a `Status`,
/// and its payload is the call's payload, backwards.
inline constexpr vl::AmId reverse_id = 1;

inline constexpr std::size_t max_payload = std::size_t{1} << 20U;

struct Request {
  /// How long the server pretends to work.
  std::uint32_t work_ms = 0;
  /// After this long, the server gives the call up.
  std::uint32_t limit_ms = 0;
};

enum class Status : std::uint8_t { done, too_long, given_up };

}  // namespace rpc
