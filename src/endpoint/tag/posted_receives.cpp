#include "endpoint/tag/posted_receives.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {

TagRequest* PostedReceives::take_hashed(const TagInfo& message) noexcept {
  TagRequest* oldest = nullptr;
  Table* table_of_oldest = nullptr;
  for (Table& table : tables_) {
    if (table.chains.empty()) {
      continue;
    }
    TagRequest* found = table.chains.find(
        match_key(message.tag, table.mask, table.matches_source ? message.sender : PeerId::none),
        [&](const TagRequest& each) { return matches(each.filter, message); });
    if (found != nullptr && (oldest == nullptr || found->sequence < oldest->sequence)) {
      oldest = found;
      table_of_oldest = &table;
    }
  }
  if (oldest != nullptr) {
    unhash(*table_of_oldest, *oldest);
  }
  return oldest;
}

void PostedReceives::remove(TagRequest& receive) {
  if (receive.sequence <= newest_hashed_) {
    unhash(table_for(receive.filter), receive);
  } else {
    receive.Hook<InQueue>::unlink();
  }
}

void PostedReceives::hash(TagRequest& receive) {
  table_for(receive.filter).chains.push_back(receive);
  newest_hashed_ = receive.sequence;
  ++hashed_;
}

void PostedReceives::unhash(Table& table, TagRequest& receive) noexcept {
  table.chains.remove(receive);
  --hashed_;
  if (last_reinserted_ == &receive) [[unlikely]] {
    last_reinserted_ = nullptr;
  }
  if (table.chains.empty() && tables_.size() > tables_kept) [[unlikely]] {
    drop_empty_tables();
  }
}

PostedReceives::Table& PostedReceives::table_for(const TagFilter& filter) {
  for (Table& table : tables_) {
    if (table.mask == filter.mask && table.matches_source == (filter.sender != PeerId::none)) {
      return table;
    }
  }
  if (tables_.size() >= tables_kept) {
    drop_empty_tables();
  }
  tables_.push_back({.mask = filter.mask,
                     .matches_source = filter.sender != PeerId::none,
                     .chains = decltype(Table::chains)(hash_)});
  return tables_.back();
}

void PostedReceives::drop_empty_tables() noexcept {
  std::erase_if(tables_, [](const Table& table) { return table.chains.empty(); });
}

void PostedReceives::insert_older(TagRequest& receive) {
  while (TagRequest* queued = queue_.pop_front()) {
    hash(*queued);
  }
  Table& table = table_for(receive.filter);
  newest_hashed_ = std::max(newest_hashed_, receive.sequence);
  ++hashed_;
  const auto is_alike = [&](const TagRequest& other) {
    return other.filter.mask == receive.filter.mask &&
           other.filter.sender == receive.filter.sender && key_of(other) == key_of(receive);
  };
  const auto is_newer = [&](const TagRequest& each) {
    return key_of(each) == key_of(receive) && each.sequence > receive.sequence;
  };
  const TagRequest* older = std::exchange(last_reinserted_, &receive);
  TagRequest* newer = older != nullptr && is_alike(*older) && !is_newer(*older)
                          ? table.chains.find_after(*older, is_newer)
                          : table.chains.find(key_of(receive), is_newer);
  if (newer != nullptr) {
    table.chains.insert_before(*newer, receive);
  } else {
    table.chains.push_back(receive);
  }
}

}  // namespace verbline::detail
