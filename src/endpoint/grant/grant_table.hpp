#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>
#include <verbline/detail/requests.hpp>
#include <verbline/metrics.hpp>

#include "util/crypto.hpp"

namespace verbline::detail {

class GrantState;

/// What a client that connects with a grant's descriptor must prove, and what it may then do.
struct GrantCredentials {
  Secret secret{};
  bool allow_messages = false;
};

/// The grants of one worker, by id. It needs the worker lock, except for `credentials_for`.
class GrantTable : NonMovable {
 public:
  std::uint64_t next_id() noexcept { return ++last_id_; }
  std::uint64_t next_lease_block() noexcept;

  /// Closes a grant or a lease when the worker stops.
  void attach(GrantBase& grant) noexcept;

  void add(GrantState& grant);

  /// The grant has been revoked. It stays attached, for `close_all`, until it is closed.
  void remove(std::uint64_t id) noexcept;

  /// Null if the grant is unknown or revoked.
  [[nodiscard]] GrantState* find(std::uint64_t id) const noexcept;

  /// For handshakes, on any thread.
  [[nodiscard]] std::optional<GrantCredentials> credentials_for(std::uint64_t id) const;

  /// Those that are not revoked, in the order of their ids.
  [[nodiscard]] std::vector<GrantMetrics> metrics() const;

  /// The worker is stopping.
  void close_all() noexcept;

 private:
  /// Changing it takes both the worker lock and the mutex, so reading it takes either.
  std::unordered_map<std::uint64_t, GrantState*> by_id_;
  mutable std::mutex mutex_;
  List<GrantBase, GrantTable> attached_;
  std::uint64_t last_id_ = 0;
  std::uint64_t lease_blocks_ = 0;
};

}  // namespace verbline::detail
