#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <verbline/detail/promise.hpp>
#include <verbline/lease.hpp>

#include "endpoint/grant/grant_state.hpp"

namespace verbline::detail {

/// The state behind a `Lease`. It needs the worker lock. Its deadline is a link timer, so that the
/// progress thread revokes the lease while the program is busy.
class LeaseState final : public GrantBase, public Hook<GrantState>, public Recycled, Timer {
 public:
  LeaseState(WorkerTables& tables, GrantState& grant, const std::shared_ptr<GrantMemory>& memory,
             Access rights, Connection& peer);

  /// Lets `peer` use the lease until `until`.
  void open(Connection& peer, Clock::time_point until);

  /// It never changes, and needs no worker lock.
  [[nodiscard]] LeaseKeyData key() const noexcept;

  /// Ends the lease with the error of its connection, which has ended.
  void end_with_connection(const Connection& peer);

 private:
  void expire(Errc /*why*/) override;
  void on_ended(Errc why) override;
  [[nodiscard]] Error no_more_notices(Errc why) const override;

  std::uint64_t worker_id_;
  /// Set from `open` until the lease ends.
  Connection* peer_ = nullptr;
  std::optional<Error> connection_error_;
};

}  // namespace verbline::detail
