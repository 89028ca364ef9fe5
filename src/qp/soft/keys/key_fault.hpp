#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <verbline/keyed_buffers.hpp>

#include "offload/layout.hpp"

namespace verbline::detail {

/// Why a request was refused, in more detail than its `Status`. A NAK carries the number.
enum class Refusal : std::uint8_t {
  unknown,
  // Of a key
  unknown_key,
  other_domain,
  window_not_bound,
  no_right,
  out_of_range,
  mkey,
  // Of the request
  memory_fault,
  queue_pair_forbids,
  receive_too_small,
  misaligned,
  wrong_dc_key,
};

struct KeyFault {
  Refusal refusal = Refusal::unknown;
  /// For this side's errors and log. It may say more than the peer should learn.
  std::string text{};
};

/// `wanted` is the right that the request needed. The result is empty for an unknown value.
std::string explain(Refusal refusal, MemoryAccess wanted);

/// A text such as "the rkey 0x1234 was refused for 64 bytes at 0x7f00: ...".
std::string describe_refusal(Refusal refusal, Layout::Run range, bool is_rkey, MemoryAccess wanted,
                             std::string_view detail = {});

}  // namespace verbline::detail
