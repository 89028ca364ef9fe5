#include "protocol/matcher.hpp"

#include <algorithm>
#include <new>

#include "base/recycler.hpp"

namespace verbline::detail {
namespace {

template <class Role>
Parcel* first_fit(const List<Parcel, Role>& parcels, const TagFilter& filter) noexcept {
  Parcel* parcel = parcels.first();
  while (parcel != nullptr && !fits(filter, parcel->info)) {
    parcel = parcels.after(*parcel);
  }
  return parcel;
}

}  // namespace

ReceiveRequest* PostedReceives::take_hashed(const TagInfo& message) noexcept {
  ReceiveRequest* oldest = nullptr;
  Table* home = nullptr;
  for (Table& table : tables_) {
    if (table.chains.empty()) {
      continue;
    }
    ReceiveRequest* found =
        table.chains.find(key(message.tag, table.mask, table.tied ? message.sender : PeerId::none),
                          [&](const ReceiveRequest& each) { return fits(each.filter, message); });
    if (found != nullptr && (oldest == nullptr || found->sequence < oldest->sequence)) {
      oldest = found;
      home = &table;
    }
  }
  if (oldest != nullptr) {
    unhash(*home, *oldest);
  }
  return oldest;
}

void PostedReceives::remove(ReceiveRequest& receive) {
  if (receive.sequence <= newest_hashed_) {
    unhash(table_for(receive.filter), receive);
  } else {
    receive.Hook<InQueue>::unlink();
  }
}

void PostedReceives::hash(ReceiveRequest& receive) {
  table_for(receive.filter).chains.push_back(receive);
  newest_hashed_ = receive.sequence;
  ++hashed_;
}

void PostedReceives::unhash(Table& table, ReceiveRequest& receive) noexcept {
  table.chains.remove(receive);
  --hashed_;
  if (table.chains.empty() && tables_.size() > tables_kept) [[unlikely]] {
    drop_empty_tables();
  }
}

PostedReceives::Table& PostedReceives::table_for(const TagFilter& filter) {
  for (Table& table : tables_) {
    if (table.mask == filter.mask && table.tied == (filter.sender != PeerId::none)) {
      return table;
    }
  }
  if (tables_.size() >= tables_kept) {
    drop_empty_tables();
  }
  tables_.push_back({.mask = filter.mask,
                     .tied = filter.sender != PeerId::none,
                     .chains = decltype(Table::chains)(hash_)});
  return tables_.back();
}

void PostedReceives::drop_empty_tables() noexcept {
  std::erase_if(tables_, [](const Table& table) { return table.chains.empty(); });
}

void PostedReceives::insert_older(ReceiveRequest& receive) {
  while (ReceiveRequest* queued = queue_.pop_front()) {
    hash(*queued);
  }
  Table& table = table_for(receive.filter);
  newest_hashed_ = std::max(newest_hashed_, receive.sequence);
  ++hashed_;
  const std::uint64_t key = key_of(receive);
  ReceiveRequest* newer = table.chains.find(key, [&](const ReceiveRequest& each) {
    return key_of(each) == key && each.sequence > receive.sequence;
  });
  if (newer != nullptr) {
    table.chains.insert_before(*newer, receive);
  } else {
    table.chains.push_back(receive);
  }
}

Parcel::Owner Parcel::create(Connection& from, const TagInfo& info, InboundMessage* announced) {
  const std::size_t size = sizeof(Parcel) + (announced != nullptr ? 0 : info.length);
  Owner parcel(new (take_block(size)) Parcel);
  parcel->from = &from;
  parcel->info = info;
  parcel->announced = announced;
  return parcel;
}

void Parcel::Deleter::operator()(Parcel* parcel) const noexcept {
  const std::size_t size = sizeof(Parcel) + parcel->bytes().size();
  parcel->~Parcel();
  give_block(parcel, size);
}

Parcel& WaitingMessages::insert(Parcel::Owner parcel, PeerParcels& of_sender) {
  by_tag_.push_back(*parcel);
  by_arrival_.push_back(*parcel);
  of_sender.push_back(*parcel);
  return *parcel.release();
}

Parcel::Owner WaitingMessages::remove(Parcel& parcel) noexcept {
  by_tag_.remove(parcel);
  parcel.Hook<ByArrival>::unlink();
  parcel.Hook<ByPeer>::unlink();
  return Parcel::Owner(&parcel);
}

Parcel* WaitingMessages::search(const TagFilter& filter,
                                const PeerParcels* of_sender) const noexcept {
  if (of_sender != nullptr) {
    // Peers often share their tags, so the tag's chain may be long with other peers' messages.
    Parcel* first = of_sender->first();
    if (first == nullptr || fits(filter, first->info)) {
      return first;
    }
  }
  if (filter.mask == TagMask::exact) {
    return by_tag_.find(filter.tag, [&](const Parcel& each) { return fits(filter, each.info); });
  }
  return of_sender != nullptr ? first_fit(*of_sender, filter) : first_fit(by_arrival_, filter);
}

}  // namespace verbline::detail
