#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include "protocol.hpp"

namespace kv {

/// One connection to the store. Make one call at a time; after a failure, create a new client.
class Client {
 public:
  explicit Client(vl::Endpoint store) : store_(std::move(store)) {}

  /// Returns false if no page was free, or the loan expired.
  vl::Task<bool> put(Key key, vl::Bytes page);

  /// Returns false if the key is absent, or the loan expired.
  vl::Task<bool> get(Key key, vl::MutableBytes page);

  // The steps of `put` and `get`

  /// Asks the store for a grant to a page. The result is empty if the store has no page to lend.
  vl::Task<std::optional<vl::RemoteMemory>> borrow(Verb verb, Key key,
                                                   std::chrono::milliseconds span);

  /// Whether the store has kept the page of a `put`.
  vl::Task<bool> verdict();

  [[nodiscard]] vl::Endpoint& store() { return store_; }

 private:
  vl::Endpoint store_;
};

/// Runs `transfer`, and returns false if the store has revoked the grant. Other failures are
/// thrown.
vl::Task<bool> is_allowed(vl::Transfer transfer);

}  // namespace kv
