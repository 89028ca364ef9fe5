#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_set>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "endpoint/flow/credit_pool.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

struct PendingRts;
struct ByPeer;

constexpr std::uint64_t masked(Tag tag, TagMask mask) noexcept {
  return tag & static_cast<std::uint64_t>(mask);
}

constexpr bool fits(const TagFilter& filter, const TagInfo& message) noexcept {
  return masked(filter.tag ^ message.tag, filter.mask) == 0 &&
         (filter.sender == PeerId::none || filter.sender == message.sender);
}

/// The same for a filter and for every message that fits it.
constexpr std::uint64_t match_key(Tag tag, TagMask mask, PeerId sender) noexcept {
  constexpr std::uint64_t spread = 0x9e3779b97f4a7c15;
  return masked(tag, mask) + (static_cast<std::uint64_t>(sender) * spread);
}

/// A tagged or active message, as an `UnexpectedQueue` sees it. Its hook is in a list of its
/// sender's while it is queued.
struct UnexpectedMsg : Hook<ByPeer> {
  static constexpr std::uint32_t not_queued = UINT32_MAX;

  [[nodiscard]] bool is_queued() const noexcept { return position != not_queued; }

  Connection* from = nullptr;
  /// For an active message, its id.
  Tag tag = 0;
  /// Its place among all the messages that have come to the worker, from 1.
  std::uint64_t arrival = 0;
  /// Set if the payload is still with the sender.
  PendingRts* pending_rts = nullptr;
  /// The queue's own.
  std::uint32_t position = not_queued;
  bool is_active = false;
  /// Whether it was announced only because its sender had no credit.
  bool is_overflow = false;
};

/// The messages that wait for a receive, in the order of their arrival. It owns none of them.
///
/// They lie in an array, where removing one only leaves a gap. A search that has to pass many
/// messages by puts those into a hash index for its mask, with or without the sender. So each
/// message is passed once for each mask in use, and messages that are received in order are never
/// hashed.
class UnexpectedQueue : NonMovable {
 public:
  /// The cost of a message covers the first indexes. Further ones use what `budget` has spare.
  explicit UnexpectedQueue(const CreditPools& budget) noexcept : budget_(&budget) {}

  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  /// The oldest that fits, or null.
  [[nodiscard]] UnexpectedMsg* find(const TagFilter& filter) {
    return empty() ? nullptr : search(filter);
  }

  /// The same, but it passes by the announcements of stalled senders, and whatever those have sent
  /// later. It passes by every message of `excluded` too.
  [[nodiscard]] UnexpectedMsg* find_unstalled(const TagFilter& filter,
                                              const Connection* excluded = nullptr);

  /// A sender is no longer stalled, or is gone.
  void forget_stalls() noexcept { skips_.clear(); }

  /// `message` may be older than others, if a receive has given it back.
  void insert(UnexpectedMsg& message);
  void remove(UnexpectedMsg& message) noexcept;

  /// Puts `message` in the place of `old`, whose sender, tag and arrival it has.
  void replace(UnexpectedMsg& old, UnexpectedMsg& message) noexcept;

 private:
  /// Positions are counted from 1 here, and 0 ends a chain. A chain is in the order of arrival, and
  /// keeps the positions of removed messages until a search meets them.
  struct Index {
    struct Bucket {
      std::uint32_t first = 0;
      std::uint32_t last = 0;
    };

    TagMask mask = TagMask::exact;
    bool matches_source = false;
    /// The messages before this position are in it.
    std::size_t end = 0;
    std::vector<Bucket> buckets;
    std::vector<std::uint32_t> next;
  };

  /// How far a long `find_unstalled` has come, so that the next need not pass the same messages.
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
  /// Its capacity changes only in `rebuild`.
  std::vector<UnexpectedMsg*> array_;
  /// All before this position are gaps.
  std::size_t first_ = 0;
  std::uint64_t newest_ = 0;
  /// Those that came back out of order, by arrival.
  std::map<std::uint64_t, UnexpectedMsg*> returned_;
  std::vector<Index> indexes_;
  std::size_t indexes_in_use_ = 0;
  std::vector<Skip> skips_;
  SeededHash hash_;
};

}  // namespace verbline::detail
