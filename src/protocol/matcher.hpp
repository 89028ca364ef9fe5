#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>
#include <verbline/detail/requests.hpp>

#include "protocol/hash_chains.hpp"

// Tag matching: the receives that wait for a message, and the messages that wait for a receive.

namespace verbline::detail {

constexpr std::uint64_t masked(Tag tag, TagMask mask) noexcept {
  return tag & static_cast<std::uint64_t>(mask);
}

constexpr bool fits(const TagFilter& filter, const TagInfo& message) noexcept {
  return masked(filter.tag ^ message.tag, filter.mask) == 0 &&
         (filter.sender == PeerId::none || filter.sender == message.sender);
}

/// The receives that are posted.
///
/// Most messages fit the oldest, so receives wait in a plain queue until a message passes them by.
/// They then go into a hash table for their mask, with or without a sender. So a message costs one
/// look-up for each mask in use, however many receives there are.
class PostedReceives {
 public:
  /// Numbers the receive, as the newest.
  void number(ReceiveRequest& receive) noexcept { receive.sequence = ++sequence_; }

  /// Numbers and inserts it.
  void append(ReceiveRequest& receive) noexcept {
    number(receive);
    queue_.push_back(receive);
  }

  void insert(ReceiveRequest& receive) {
    if (receive.sequence == sequence_ && sequence_ > newest_hashed_) {
      queue_.push_back(receive);
    } else {
      insert_older(receive);
    }
  }

  void remove(ReceiveRequest& receive);

  /// The oldest of all, if that is known without a search.
  [[nodiscard]] ReceiveRequest* head() const noexcept {
    return hashed_ == 0 ? queue_.first() : nullptr;
  }
  [[nodiscard]] bool empty() const noexcept { return hashed_ == 0 && queue_.empty(); }
  void pop_head() noexcept { queue_.pop_front(); }

  /// Removes and gives the oldest receive that fits, if any.
  ReceiveRequest* take(const TagInfo& message) {
    if (hashed_ != 0) {
      if (ReceiveRequest* receive = take_hashed(message)) {
        return receive;
      }
    }
    while (ReceiveRequest* receive = queue_.pop_front()) {
      if (fits(receive->filter, message)) [[likely]] {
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
    while (ReceiveRequest* receive = queue_.pop_front()) {
      take(*receive);
    }
  }

 private:
  /// Up to this many tables are kept even when empty, since they will likely be used again.
  static constexpr std::size_t tables_kept = 8;

  static constexpr std::uint64_t key(Tag tag, TagMask mask, PeerId sender) noexcept {
    constexpr std::uint64_t spread = 0x9e3779b97f4a7c15;
    return masked(tag, mask) + (static_cast<std::uint64_t>(sender) * spread);
  }
  static std::uint64_t key_of(const ReceiveRequest& receive) noexcept {
    return key(receive.filter.tag, receive.filter.mask, receive.filter.sender);
  }

  struct Table {
    TagMask mask;
    bool tied;
    HashChains<ReceiveRequest, InQueue, key_of> chains;
  };

  ReceiveRequest* take_hashed(const TagInfo& message) noexcept;
  void hash(ReceiveRequest& receive);
  void insert_older(ReceiveRequest& receive);
  void unhash(Table& table, ReceiveRequest& receive) noexcept;
  Table& table_for(const TagFilter& filter);
  void drop_empty_tables() noexcept;

  /// Each is newer than all that are hashed.
  List<ReceiveRequest, InQueue> queue_;
  std::size_t hashed_ = 0;
  std::uint64_t newest_hashed_ = 0;
  std::vector<Table> tables_;
  std::uint64_t sequence_ = 0;
  SeededHash hash_;
};

struct ByArrival;
struct ByTag;
struct ByPeer;

/// A message that no receive has matched yet. Its bytes follow it in memory, unless it has only
/// been announced.
struct Parcel : Hook<ByArrival>, Hook<ByTag>, Hook<ByPeer> {
  struct Deleter {
    void operator()(Parcel* parcel) const noexcept;
  };
  using Owner = std::unique_ptr<Parcel, Deleter>;

  static Owner create(Connection& from, const TagInfo& info, InboundMessage* announced);

  [[nodiscard]] MutableBytes bytes() noexcept {
    return {reinterpret_cast<std::byte*>(this + 1), announced != nullptr ? 0 : info.length};
  }

  Connection* from = nullptr;
  TagInfo info;
  InboundMessage* announced = nullptr;
};

using PeerParcels = List<Parcel, ByPeer>;

/// The messages that wait for a receive.
class WaitingMessages : Pinned {
 public:
  [[nodiscard]] bool empty() const noexcept { return by_arrival_.empty(); }

  /// The oldest that fits. `of_sender` is the list of the filter's sender, if it names one.
  [[nodiscard]] Parcel* find(const TagFilter& filter, const PeerParcels* of_sender) const noexcept {
    return by_arrival_.empty() ? nullptr : search(filter, of_sender);
  }

  /// Takes the parcel over.
  Parcel& insert(Parcel::Owner parcel, PeerParcels& of_sender);
  Parcel::Owner remove(Parcel& parcel) noexcept;

  [[nodiscard]] Parcel* oldest() const noexcept { return by_arrival_.first(); }

 private:
  static std::uint64_t key_of(const Parcel& parcel) noexcept { return parcel.info.tag; }
  [[nodiscard]] Parcel* search(const TagFilter& filter,
                               const PeerParcels* of_sender) const noexcept;

  List<Parcel, ByArrival> by_arrival_;
  HashChains<Parcel, ByTag, key_of> by_tag_{SeededHash()};
};

}  // namespace verbline::detail
