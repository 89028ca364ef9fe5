#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "protocol.hpp"

namespace kv {

/// Keeps blocks under keys, and evicts the least recently used block.
class Store {
 public:
  Store(vl::Worker& worker, std::size_t block_count);

  /// Serves clients until it is cancelled.
  vl::Task<> serve();

  [[nodiscard]] vl::GrantCounters counters() const { return grant_.counters(); }

 private:
  /// The index of a block, which becomes free when no entry and no lease refers to it.
  using Block = std::shared_ptr<const std::size_t>;

  struct Entry {
    Key key;
    Block block;
  };

  vl::Task<> serve(vl::Endpoint client);
  vl::Task<> answer(const vl::Endpoint& client, vl::ActiveMessage call);

  Block take_block();
  Block find(Key key);
  void erase(Key key);

  vl::Worker* worker_;
  std::vector<vl::Region> layers_;
  vl::Grant grant_;
  std::vector<std::size_t> free_blocks_;
  std::list<Entry> by_last_use_;
  std::unordered_map<Key, std::list<Entry>::iterator> by_key_;
};

}  // namespace kv
