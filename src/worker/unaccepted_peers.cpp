#include "worker/unaccepted_peers.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {
namespace {

/// How many disconnected peers keep their `Connection`, and so their name and counters. Together
/// they take at most a sixteenth of the size of the budget.
std::size_t max_disconnected_for(const CreditPools& budget) noexcept {
  return std::min<std::size_t>(1024, budget.total() / 16 / (4 * kib));
}

/// The widest range of peer ids that the records cover.
constexpr std::uint64_t max_records = std::uint64_t{1} << 20U;

}  // namespace

UnacceptedPeers::UnacceptedPeers(WorkerTables& tables)
    : tables_(&tables), max_disconnected_(max_disconnected_for(tables.budget())) {
  tables.endpoints().on_unlisted = [this](PeerId id) { on_unlisted(id); };
}

void UnacceptedPeers::push(Ref<Connection> connection) {
  const PeerId id = connection->id();
  connections_.emplace(id, std::move(connection));
}

Ref<Connection> UnacceptedPeers::pop() {
  if (dropped_ != 0) {
    throw make_error(Errc::rejected,
                     "accept: {} peers that had left nothing unread were forgotten, since more "
                     "than {} connections were made after them",
                     std::exchange(dropped_, 0), max_records);
  }
  if (records_.empty() ||
      (!connections_.empty() && connections_.begin()->first < PeerId{first_id_})) {
    return connections_.empty() ? Ref<Connection>()
                                : std::move(connections_.extract(connections_.begin()).mapped());
  }
  Ref<Connection> connection = tables_->endpoints().find(PeerId{first_id_});
  if (connection->is_tombstone()) {
    connection->set_tombstone_cause(records_.front() == Outcome::closed);
  }
  drop_oldest_record();
  return connection;
}

void UnacceptedPeers::clear() noexcept {
  connections_.clear();
  disconnected_.clear();
  records_.clear();
  dropped_ = 0;
}

void UnacceptedPeers::on_unlisted(PeerId id) {
  if (!connections_.contains(id)) {
    return;
  }
  disconnected_.push_back(id);
  if (disconnected_.size() <= max_disconnected_) {
    return;
  }
  const PeerId oldest = disconnected_.front();
  disconnected_.pop_front();
  // The peer may have been accepted meanwhile. Its connection may also be listed again, if a
  // receive has given one of its messages back.
  if (const auto found = connections_.find(oldest);
      found != connections_.end() && tables_->endpoints().find_listed(oldest) == nullptr) {
    record(static_cast<std::uint64_t>(oldest),
           found->second->was_closed_by_peer() ? Outcome::closed : Outcome::lost);
    // Release the connection later: this may be the progress thread, and the program may hold a
    // reference too.
    tables_->loop().release_later(Ref<Counted>(std::move(connections_.extract(found).mapped())));
  }
}

void UnacceptedPeers::record(std::uint64_t id, Outcome outcome) {
  while (!records_.empty() && id >= first_id_ + max_records) {
    drop_oldest_record();
    ++dropped_;
  }
  if (records_.empty()) {
    first_id_ = id;
  }
  if (id >= first_id_) {
    records_.resize(std::max<std::size_t>(records_.size(), id - first_id_ + 1), Outcome::none);
  } else if (first_id_ - id + records_.size() <= max_records) {
    records_.insert(records_.begin(), std::exchange(first_id_, id) - id, Outcome::none);
  } else {
    ++dropped_;
    return;
  }
  records_[id - first_id_] = outcome;
}

void UnacceptedPeers::drop_oldest_record() noexcept {
  do {
    records_.pop_front();
    ++first_id_;
  } while (!records_.empty() && records_.front() == Outcome::none);
}

}  // namespace verbline::detail
