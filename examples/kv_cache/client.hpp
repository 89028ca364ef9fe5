#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include "protocol.hpp"

namespace kv {

/// One connection to the store. Make one call at a time; after a failure, make a new client.
class Client {
 public:
  explicit Client(vl::Endpoint store) : store_(std::move(store)) {}

  /// False if no page was free, or the loan ran out.
  vl::Task<bool> put(Key key, vl::Bytes page);

  /// False if the key is absent, or the loan ran out.
  vl::Task<bool> get(Key key, vl::MutableBytes page);

  // The steps of those two

  /// Nothing if the store has no page to lend.
  vl::Task<std::optional<vl::RemoteMemory>> borrow(Verb verb, Key key,
                                                   std::chrono::milliseconds span);

  /// Whether the store has kept the page of a `put`.
  vl::Task<bool> verdict();

  [[nodiscard]] vl::Endpoint& store() { return store_; }

 private:
  vl::Endpoint store_;
};

/// False if the store has taken the page back. Any other failure is thrown.
vl::Task<bool> is_allowed(vl::Transfer transfer);

}  // namespace kv
