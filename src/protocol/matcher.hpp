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

/// The receives that are posted. There is a hash table for each mask, with and without a sender, so
/// a message costs one look-up for each mask in use, however many receives there are.
class PostedReceives {
 public:
  /// Numbers the receive, as the newest.
  void number(ReceiveRequest& receive) noexcept { receive.sequence = ++sequence_; }

  void insert(ReceiveRequest& receive) {
    Table& table = table_for(receive.filter);
    if (receive.sequence == sequence_) [[likely]] {
      table.chains.push_back(receive);
    } else {
      insert_older(table, receive);
    }
  }

  void remove(ReceiveRequest& receive) { remove(table_for(receive.filter), receive); }

  /// Removes and gives the oldest receive that fits, if any.
  ReceiveRequest* take(const TagInfo& message) noexcept {
    ReceiveRequest* oldest = nullptr;
    Table* home = nullptr;
    for (Table& table : tables_) {
      ReceiveRequest* found = table.chains.find(
          key(message.tag, table.mask, table.tied ? message.sender : PeerId::none),
          [&](const ReceiveRequest& each) { return fits(each.filter, message); });
      if (found != nullptr && (oldest == nullptr || found->sequence < oldest->sequence)) {
        oldest = found;
        home = &table;
      }
    }
    if (oldest != nullptr) {
      remove(*home, *oldest);
    }
    return oldest;
  }

  template <class Take>
  void drain(const Take& take) {
    for (Table& table : tables_) {
      table.chains.drain(take);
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

  Table& table_for(const TagFilter& filter) {
    for (Table& table : tables_) {
      if (table.mask == filter.mask && table.tied == (filter.sender != PeerId::none)) {
        return table;
      }
    }
    return add_table(filter);
  }
  void remove(Table& table, ReceiveRequest& receive) noexcept {
    table.chains.remove(receive);
    if (table.chains.empty() && tables_.size() > tables_kept) [[unlikely]] {
      drop_empty_tables();
    }
  }
  Table& add_table(const TagFilter& filter);
  void drop_empty_tables() noexcept;
  static void insert_older(Table& table, ReceiveRequest& receive);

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
