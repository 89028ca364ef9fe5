#include "worker/arrivals.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {
namespace {

/// So many departed peers keep their name and counters. They take a sixteenth of the budget's size
/// at most.
std::size_t max_departed_for(const CreditPools& budget) noexcept {
  return std::min<std::size_t>(1024, budget.total() / 16 / (4 * kib));
}

constexpr std::uint64_t max_records = std::uint64_t{1} << 20U;

}  // namespace

Arrivals::Arrivals(WorkerTables& tables)
    : tables_(&tables), max_departed_(max_departed_for(tables.budget())) {
  tables.endpoints().on_unlisted = [this](PeerId id) { on_unlisted(id); };
}

void Arrivals::push(Ref<Connection> connection) {
  const PeerId id = connection->id();
  connections_.emplace(id, std::move(connection));
}

Ref<Connection> Arrivals::pop() {
  if (forgotten_ != 0) {
    throw make_error(Errc::rejected,
                     "accept: {} peers that had left nothing unread were forgotten, since more "
                     "than {} connections were made after them",
                     std::exchange(forgotten_, 0), max_records);
  }
  if (ends_.empty() || (!connections_.empty() && connections_.begin()->first < PeerId{first_id_})) {
    return connections_.empty() ? Ref<Connection>()
                                : std::move(connections_.extract(connections_.begin()).mapped());
  }
  Ref<Connection> connection = tables_->endpoints().find(PeerId{first_id_});
  if (connection->is_tombstone()) {
    connection->set_tombstone_cause(ends_.front() == End::closed);
  }
  drop_oldest_record();
  return connection;
}

void Arrivals::clear() noexcept {
  connections_.clear();
  departed_.clear();
  ends_.clear();
  forgotten_ = 0;
}

void Arrivals::on_unlisted(PeerId id) {
  if (!connections_.contains(id)) {
    return;
  }
  departed_.push_back(id);
  if (departed_.size() <= max_departed_) {
    return;
  }
  const PeerId oldest = departed_.front();
  departed_.pop_front();
  // It may have been accepted since, or a receive may have given a message of its back.
  if (const auto found = connections_.find(oldest);
      found != connections_.end() && tables_->endpoints().find_listed(oldest) == nullptr) {
    record(static_cast<std::uint64_t>(oldest),
           found->second->was_closed_by_peer() ? End::closed : End::lost);
    // This may be the progress thread, and the program may have a share in it too.
    tables_->loop().release_later(Ref<Counted>(std::move(connections_.extract(found).mapped())));
  }
}

void Arrivals::record(std::uint64_t id, End end) {
  while (!ends_.empty() && id >= first_id_ + max_records) {
    drop_oldest_record();
    ++forgotten_;
  }
  if (ends_.empty()) {
    first_id_ = id;
  }
  if (id >= first_id_) {
    ends_.resize(std::max<std::size_t>(ends_.size(), id - first_id_ + 1), End::none);
  } else if (first_id_ - id + ends_.size() <= max_records) {
    ends_.insert(ends_.begin(), std::exchange(first_id_, id) - id, End::none);
  } else {
    ++forgotten_;
    return;
  }
  ends_[id - first_id_] = end;
}

void Arrivals::drop_oldest_record() noexcept {
  do {
    ends_.pop_front();
    ++first_id_;
  } while (!ends_.empty() && ends_.front() == End::none);
}

}  // namespace verbline::detail
