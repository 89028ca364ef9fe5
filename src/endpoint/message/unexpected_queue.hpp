#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_set>
#include <vector>
#include <verbline/detail/message_requests.hpp>

#include "endpoint/flow/credit_pool.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

struct PendingRts;
struct ByPeer;

constexpr std::uint64_t masked(Tag tag, TagMask mask) noexcept {
  return tag & static_cast<std::uint64_t>(mask);
}

constexpr bool matches(const TagFilter& filter, const TagInfo& message) noexcept {
  return masked(filter.tag ^ message.tag, filter.mask) == 0 &&
         (filter.sender == PeerId::none || filter.sender == message.sender);
}

/// A hash key that is equal for a filter and for every message that matches the filter.
constexpr std::uint64_t match_key(Tag tag, TagMask mask, PeerId sender) noexcept {
  constexpr std::uint64_t spread = 0x9e3779b97f4a7c15;
  return masked(tag, mask) + (static_cast<std::uint64_t>(sender) * spread);
}

/// A tagged or active message, as an `UnexpectedQueue` sees it. While the message is queued, its
/// hook can be in a list of its connection's `MessageReceiver`.
struct UnexpectedMsg : Hook<ByPeer> {
  static constexpr std::uint32_t not_queued = UINT32_MAX;

  [[nodiscard]] bool is_queued() const noexcept { return position != not_queued; }

  Connection* from = nullptr;
  /// For an active message, its id.
  Tag tag = 0;
  /// The message's number in the order of arrival at the worker, from 1.
  std::uint64_t arrival = 0;
  /// Set if the payload is still with the sender.
  PendingRts* pending_rts = nullptr;
  /// For the queue's own use.
  std::uint32_t position = not_queued;
  bool is_active = false;
  /// Whether the message uses rendezvous only because its sender had no credit.
  bool is_overflow = false;
  /// For an active message.
  AmRole role = AmRole::plain;
};

/// The unexpected messages, in the order of their arrival. The queue does not own them.
///
/// The messages are in an array, where removing a message only leaves a gap. A search that has to
/// skip many messages puts those into a hash index for its mask, with or without the sender. So
/// each message is skipped once for each mask in use, and messages that are received in order are
/// never hashed.
class UnexpectedQueue : NonMovable {
 public:
  /// The credit cost of a message pays for the first few indexes. Further indexes use the spare
  /// part of `budget`.
  explicit UnexpectedQueue(const CreditPools& budget) noexcept : budget_(&budget) {}

  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  /// The oldest message that matches, or null.
  [[nodiscard]] UnexpectedMsg* find(const TagFilter& filter) {
    return empty() ? nullptr : search(filter);
  }

  /// The same, but it skips each RTS of a stalled sender, and all later messages of that sender. It
  /// skips every message of `excluded` too.
  [[nodiscard]] UnexpectedMsg* find_unstalled(const TagFilter& filter,
                                              const Connection* excluded = nullptr);

  /// Drops the cached searches, because a sender is no longer stalled, or is gone.
  void forget_stalls() noexcept { skips_.clear(); }

  /// `message` may be older than queued messages, if a cancelled receive has returned it.
  void insert(UnexpectedMsg& message);
  void remove(UnexpectedMsg& message) noexcept;

  /// Replaces `old` with `message`, which has the same sender, tag and arrival.
  void replace(UnexpectedMsg& old, UnexpectedMsg& message) noexcept;

 private:
  /// A hash index of the array for one mask. Positions are counted from 1 here, and 0 ends a chain.
  /// A chain is in the order of arrival, and keeps the positions of removed messages until a search
  /// meets them.
  struct Index {
    struct Bucket {
      std::uint32_t first = 0;
      std::uint32_t last = 0;
    };

    TagMask mask = TagMask::exact;
    bool matches_source = false;
    /// The messages before this position have been indexed.
    std::size_t end = 0;
    std::vector<Bucket> buckets;
    std::vector<std::uint32_t> next;
  };

  /// The progress of a long `find_unstalled`, so that the next call need not skip the same messages
  /// again.
  struct Skip {
    TagFilter filter;
    const Connection* excluded = nullptr;
    std::unordered_set<const Connection*> passed;
    std::size_t passed_messages = 0;
    std::size_t position = 0;
  };

  UnexpectedMsg* search(const TagFilter& filter);
  UnexpectedMsg* search_returned_unstalled(Skip& skip) const;
  UnexpectedMsg* search_array_unstalled(Skip& skip, bool resumes);
  template <class Accept>
  UnexpectedMsg* search_array(const TagFilter& filter, const Accept& accept);
  template <class Accept>
  UnexpectedMsg* search_index(Index& index, const TagFilter& filter, const Accept& accept);
  Index* index_for(const TagFilter& filter);
  Index::Bucket& bucket_for(Index& index, Tag tag, PeerId sender) const noexcept;

  /// Closes the gaps, merges `returned_` in and drops the indexes.
  void rebuild();

  const CreditPools* budget_;
  std::size_t size_ = 0;
  /// The capacity changes only in `rebuild`.
  std::vector<UnexpectedMsg*> array_;
  /// All positions before this one are gaps.
  std::size_t first_ = 0;
  std::uint64_t newest_ = 0;
  /// The messages that receives have returned out of order, by arrival.
  std::map<std::uint64_t, UnexpectedMsg*> returned_;
  std::vector<Index> indexes_;
  std::size_t indexes_in_use_ = 0;
  std::vector<Skip> skips_;
  SeededHash hash_;
};

}  // namespace verbline::detail
