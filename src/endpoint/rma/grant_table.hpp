#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <verbline/detail/requests.hpp>

#include "util/crypto.hpp"

namespace verbline::detail {

/// What a client that connects with a grant's descriptor must prove, and what it may then do.
struct GrantCredentials {
  Secret secret{};
  bool allow_messages = false;
};

/// The grants of one worker, by id. It needs the worker lock, except for `credentials_for`.
class GrantTable : NonMovable {
 public:
  /// Returns the grant's id.
  std::uint64_t add(GrantState& grant);

  /// The grant has been revoked. It stays attached, for `close_all`, until it is closed.
  void remove(std::uint64_t id) noexcept;

  /// Null if the grant is unknown or revoked.
  [[nodiscard]] GrantState* find(std::uint64_t id) const noexcept;

  /// For handshakes, on any thread.
  [[nodiscard]] std::optional<GrantCredentials> credentials_for(std::uint64_t id) const;

  /// The worker is stopping.
  void close_all() noexcept;

 private:
  /// Changing it takes both the worker lock and the mutex, so reading it takes either.
  std::unordered_map<std::uint64_t, GrantState*> by_id_;
  mutable std::mutex mutex_;
  List<GrantState, GrantTable> attached_;
  std::uint64_t last_id_ = 0;
};

}  // namespace verbline::detail
