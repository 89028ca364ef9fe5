#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "protocol.hpp"

namespace kv {

/// Keeps pages under keys, and evicts the least recently used page.
class Store {
 public:
  /// How many loans are open, how many have expired, and how many have lost their client.
  struct Loans {
    int open = 0;
    int overdue = 0;
    int abandoned = 0;
  };

  Store(vl::Worker& worker, std::size_t page_count);

  /// Serves clients until it is cancelled.
  vl::Task<> serve();

  [[nodiscard]] const Loans& loans() const { return loans_; }

  /// The transports over which clients have connected.
  [[nodiscard]] vl::Transports transports() const { return transports_; }

 private:
  /// A page becomes free when no entry and no loan refers to it.
  using Page = std::shared_ptr<std::byte>;

  struct Entry {
    Key key;
    Page page;
  };

  vl::Task<> serve(vl::Endpoint client);
  vl::Task<> put(vl::Endpoint& client, Request request);
  vl::Task<> get(vl::Endpoint& client, Request request);
  vl::Task<bool> lend(vl::Endpoint& client, Request request, Page page, vl::Access access);

  Page take_page();
  void erase(Key key);

  vl::Worker* worker_;
  std::vector<std::byte> memory_;
  vl::Region pool_;
  std::vector<std::byte*> free_pages_;
  std::list<Entry> by_last_use_;
  std::unordered_map<Key, std::list<Entry>::iterator> by_key_;
  Loans loans_;
  vl::Transports transports_;
};

}  // namespace kv
