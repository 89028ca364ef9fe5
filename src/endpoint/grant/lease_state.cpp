#include "endpoint/grant/lease_state.hpp"

#include <utility>

#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

LeaseState::LeaseState(WorkerTables& tables, GrantState& grant,
                       const std::shared_ptr<GrantMemory>& memory, Access rights, Connection& peer)
    : GrantBase(tables, peer.rma_target().next_lease_id(grant),
                AccessRight::create_child(grant.right(),
                                          {.size = memory->map().size(), .rights = rights}),
                memory),
      worker_id_(grant.data().worker.worker_id) {}

void LeaseState::open(Connection& peer, Clock::time_point until) {
  GrantCounters& counters = memory()->share().counters;
  ++counters.leases_made;
  ++counters.open_leases;
  if (peer.has_ended()) {
    end_with_connection(peer);
    return;
  }
  peer.rma_target().add_lease(*this, until);
  peer_ = &peer;
  if (until != Clock::time_point::max()) {
    tables().loop().start_link_timer(*this, until);
  }
}

LeaseKeyData LeaseState::key() const noexcept {
  const Bounds& bounds = right()->bounds();
  return {.worker_id = worker_id_,
          .lease_id = id(),
          .size = bounds.size,
          .rights = static_cast<std::uint64_t>(bounds.rights)};
}

void LeaseState::end_with_connection(const Connection& peer) {
  connection_error_ = peer.describe("next_notice from", peer.cause());
  end(Errc::closed);
}

void LeaseState::expire(Errc /*why*/) {
  ++memory()->share().counters.leases_expired;
  end(Errc::timed_out);
}

void LeaseState::on_ended(Errc /*why*/) {
  Hook<GrantState>::unlink();
  tables().loop().stop_link_timer(*this);
  --memory()->share().counters.open_leases;
  if (peer_ != nullptr) {
    std::exchange(peer_, nullptr)->rma_target().remove_lease(id());
  }
}

Error LeaseState::no_more_notices(Errc why) const {
  if (why == Errc::timed_out) {
    return {why, "next_notice: the lease has reached its deadline"};
  }
  return connection_error_ ? *connection_error_ : GrantBase::no_more_notices(why);
}

}  // namespace verbline::detail
