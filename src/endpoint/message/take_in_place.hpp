#pragma once

#include <algorithm>
#include <cstddef>

#include "endpoint/connection.hpp"
#include "util/copy.hpp"

// Lets a receive take an eager message directly from a link, without a poll. See `RecvInPlace`. The
// link's peer must be allowed to send messages.

namespace verbline::detail {

/// `Link::take`, with the accounting for an eager message.
[[gnu::always_inline]] inline Taken take_frame(Connection& from, const FramePattern& pattern,
                                               MutableBytes buffer) {
  RxCredits& credits = from.credits().rx(CreditKind::messages);
  if (!credits.covers(eager_overhead)) {
    return {};
  }
  const Taken taken = from.link().take(
      pattern, buffer.first(std::min(buffer.size(), credits.credit() - eager_overhead)));
  if (taken.size != Taken::nothing) {
    credits.spend_covered(eager_cost(taken.size));
    from.stats().note_message_received(taken.size);
    from.recv_in_place().note_matched();
    credits.review();
  }
  return taken;
}

/// Gives `receive` the link's next frame, if that is an eager message that matches the receive and
/// fits in its buffer.
inline bool take_message(Connection& from, ReceiveRequest& receive) {
  const FramePattern pattern{.type = static_cast<std::uint8_t>(FrameType::eager),
                             .word = receive.filter.tag,
                             .mask = static_cast<std::uint64_t>(receive.filter.mask)};
  const Taken taken = take_frame(from, pattern, receive.data.one);
  if (taken.size == Taken::nothing) {
    return false;
  }
  static_assert(offsetof(TagInfo, tag) == 0 && offsetof(TagInfo, length) == sizeof(Tag));
  store_pair(&receive.info, taken.word, taken.size);
  receive.info.sender = from.id();
  return true;
}

}  // namespace verbline::detail
