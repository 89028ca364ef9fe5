#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "endpoint/message/hash_chains.hpp"
#include "endpoint/message/unexpected_queue.hpp"

namespace verbline::detail {

/// The posted receives of a worker, or its waiting probes.
///
/// Most messages match the oldest receive, so receives wait in a plain queue until a message skips
/// them. They then go into a hash table for their mask, with or without a sender. So a message
/// costs one look-up for each mask in use, however many receives there are.
class PostedReceives {
 public:
  /// Gives the receive the next sequence number.
  void number(TagRequest& receive) noexcept { receive.sequence = ++sequence_; }

  /// Numbers the receive, and inserts it as the newest.
  void append(TagRequest& receive) noexcept {
    number(receive);
    queue_.push_back(receive);
  }

  void insert(TagRequest& receive) {
    if (receive.sequence == sequence_ && sequence_ > newest_hashed_) {
      queue_.push_back(receive);
    } else {
      insert_older(receive);
    }
  }

  void remove(TagRequest& receive);

  /// The oldest receive, or null if that is not known without a search.
  [[nodiscard]] TagRequest* head() const noexcept {
    return hashed_ == 0 ? queue_.first() : nullptr;
  }
  [[nodiscard]] bool empty() const noexcept { return hashed_ == 0 && queue_.empty(); }
  void pop_head() noexcept { queue_.pop_front(); }

  /// Removes and returns the oldest receive that matches, or null.
  TagRequest* take(const TagInfo& message) {
    if (hashed_ != 0) {
      if (TagRequest* receive = take_hashed(message)) {
        return receive;
      }
    }
    while (TagRequest* receive = queue_.pop_front()) {
      if (matches(receive->filter, message)) [[likely]] {
        return receive;
      }
      hash(*receive);
    }
    return nullptr;
  }

  template <class Take>
  void drain(const Take& take) {
    for (Table& table : tables_) {
      table.chains.drain(take);
    }
    hashed_ = 0;
    last_reinserted_ = nullptr;
    while (TagRequest* receive = queue_.pop_front()) {
      take(*receive);
    }
  }

 private:
  /// Up to this many tables are kept even when empty, since they will likely be used again.
  static constexpr std::size_t tables_kept = 8;

  static std::uint64_t key_of(const TagRequest& receive) noexcept {
    return match_key(receive.filter.tag, receive.filter.mask, receive.filter.sender);
  }

  struct Table {
    TagMask mask;
    bool matches_source;
    HashChains<TagRequest, InQueue, key_of> chains;
  };

  TagRequest* take_hashed(const TagInfo& message) noexcept;
  void hash(TagRequest& receive);
  void insert_older(TagRequest& receive);
  void unhash(Table& table, TagRequest& receive) noexcept;
  Table& table_for(const TagFilter& filter);
  void drop_empty_tables() noexcept;

  /// Every receive in this queue is newer than all hashed receives.
  List<TagRequest, InQueue> queue_;
  std::size_t hashed_ = 0;
  std::uint64_t newest_hashed_ = 0;
  std::vector<Table> tables_;
  /// Receives tend to be posted again in their old order, so the search for the insertion point
  /// starts here.
  TagRequest* last_reinserted_ = nullptr;
  std::uint64_t sequence_ = 0;
  SeededHash hash_;
};

}  // namespace verbline::detail
