#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>
#include <verbline/detail/list.hpp>

#include "util/hash.hpp"

namespace verbline::detail {

/// An intrusive hash table in which items of one key keep their order. `key_of` gives an item's
/// key.
template <class T, class Role, std::uint64_t (*key_of)(const T&) noexcept>
class HashChains {
 public:
  using Chain = List<T, Role>;

  explicit HashChains(SeededHash hash) : hash_(hash) {}

  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  /// The first item in the chain of `key` for which `matches` is true. A chain can also hold items
  /// of other keys.
  template <class Predicate>
  [[nodiscard]] T* find(std::uint64_t key, const Predicate& matches) const noexcept {
    const Chain& chain = chains_[hash_.mix(key) >> shift_];
    return find_from(chain, chain.first(), matches);
  }

  /// The same among the items that follow `item`.
  template <class Predicate>
  [[nodiscard]] T* find_after(const T& item, const Predicate& matches) const noexcept {
    const Chain& chain = chains_[hash_.mix(key_of(item)) >> shift_];
    return find_from(chain, chain.after(item), matches);
  }

  /// `visit` may remove the item that it is given, and no other.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Chain& chain : chains_) {
      chain.for_each(visit);
    }
  }

  void push_back(T& item) {
    if (size_ >= chains_.size()) [[unlikely]] {
      grow();
    }
    chain_of(item).push_back(item);
    ++size_;
  }

  /// `next` must be in the chain of `item`'s key.
  void insert_before(T& next, T& item) noexcept {
    Chain::insert_before(next, item);
    ++size_;
  }

  void remove(T& item) noexcept {
    item.Hook<Role>::unlink();
    --size_;
  }

  /// Removes every item, and passes it to `take`.
  template <class Take>
  void drain(const Take& take) {
    for (Chain& chain : chains_) {
      while (T* item = chain.pop_front()) {
        --size_;
        take(*item);
      }
    }
  }

 private:
  static constexpr unsigned first_bits = 6;

  template <class Predicate>
  static T* find_from(const Chain& chain, T* item, const Predicate& matches) noexcept {
    while (item != nullptr && !matches(*item)) {
      item = chain.after(*item);
    }
    return item;
  }

  Chain& chain_of(const T& item) noexcept { return chains_[hash_.mix(key_of(item)) >> shift_]; }

  void grow() {
    std::vector<Chain> old(2 * chains_.size());
    old.swap(chains_);
    --shift_;
    for (Chain& chain : old) {
      while (T* item = chain.pop_front()) {
        chain_of(*item).push_back(*item);
      }
    }
  }

  SeededHash hash_;
  std::vector<Chain> chains_ = std::vector<Chain>(std::size_t{1} << first_bits);
  unsigned shift_ = 64 - first_bits;
  std::size_t size_ = 0;
};

}  // namespace verbline::detail
