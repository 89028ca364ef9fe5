#include "protocol/matcher.hpp"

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

PostedReceives::Table& PostedReceives::add_table(const TagFilter& filter) {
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

void PostedReceives::insert_older(Table& table, ReceiveRequest& receive) {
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
