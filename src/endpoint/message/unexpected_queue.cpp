#include "endpoint/message/unexpected_queue.hpp"

#include <algorithm>
#include <bit>
#include <ranges>
#include <span>
#include <utility>

#include "endpoint/connection.hpp"

namespace verbline::detail {
namespace {

/// The position of a message that is in `returned_`.
constexpr std::uint32_t returned = UnexpectedMsg::not_queued - 1;

/// A search scans this many positions before it uses an index.
constexpr std::size_t short_scan = 8;

/// Every search scans all of `returned_`, so beyond this size it is merged into the array.
constexpr std::size_t max_returned = 128;

/// A search that skips this many messages of stalled senders is cached, for up to `max_skips`
/// filters.
constexpr std::size_t long_skip = 32;
constexpr std::size_t max_skips = 16;

constexpr std::size_t min_capacity = 64;

/// An array up to this size never shrinks, so that a steady state allocates nothing.
constexpr std::size_t kept_capacity = 4096;

constexpr std::size_t free_indexes = 4;
constexpr std::size_t positions_per_bucket = 4;
constexpr std::size_t index_bytes_per_position = 6;

bool matches(const TagFilter& filter, const UnexpectedMsg& message) noexcept {
  return masked(filter.tag ^ message.tag, filter.mask) == 0 &&
         (filter.sender == PeerId::none || filter.sender == message.from->id());
}

}  // namespace

void UnexpectedQueue::insert(UnexpectedMsg& message) {
  if (message.arrival < newest_) [[unlikely]] {
    returned_.emplace(message.arrival, &message);
    message.position = returned;
  } else {
    if (array_.size() == array_.capacity()) [[unlikely]] {
      rebuild();
    }
    newest_ = message.arrival;
    message.position = static_cast<std::uint32_t>(array_.size());
    array_.push_back(&message);
  }
  ++size_;
}

void UnexpectedQueue::remove(UnexpectedMsg& message) noexcept {
  message.unlink();
  --size_;
  const std::uint32_t position = std::exchange(message.position, UnexpectedMsg::not_queued);
  if (position == returned) [[unlikely]] {
    returned_.erase(message.arrival);
  } else {
    array_[position] = nullptr;
  }
  while (first_ < array_.size() && array_[first_] == nullptr) {
    ++first_;
  }
  if (array_.capacity() > kept_capacity && size_ < array_.capacity() / 16) [[unlikely]] {
    try {
      rebuild();
    } catch (const std::bad_alloc&) {
      return;  // The array stays as large as it is.
    }
  }
}

void UnexpectedQueue::replace(UnexpectedMsg& old, UnexpectedMsg& message) noexcept {
  old.unlink();
  message.position = std::exchange(old.position, UnexpectedMsg::not_queued);
  (message.position == returned ? returned_.find(message.arrival)->second
                                : array_[message.position]) = &message;
}

void UnexpectedQueue::rebuild() {
  const std::size_t needed = std::bit_ceil(std::max(min_capacity, size_ + (size_ / 2) + 1));
  const std::size_t capacity =
      array_.capacity() <= kept_capacity ? std::max(needed, array_.capacity()) : needed;
  if (capacity == array_.capacity()) {
    std::erase(array_, nullptr);
  } else {
    std::vector<UnexpectedMsg*> resized;
    resized.reserve(capacity);
    std::ranges::remove_copy(array_, std::back_inserter(resized), nullptr);
    array_ = std::move(resized);
    indexes_.clear();
  }
  // Merge `returned_` in from the back, which needs no second array.
  std::size_t unmoved = array_.size();
  std::size_t slot = unmoved + returned_.size();
  array_.resize(slot);
  for (const auto& [arrival, message] : std::views::reverse(returned_)) {
    while (unmoved != 0 && array_[unmoved - 1]->arrival > arrival) {
      array_[--slot] = array_[--unmoved];
    }
    array_[--slot] = message;
  }
  returned_.clear();
  for (std::size_t position = 0; position < array_.size(); ++position) {
    array_[position]->position = static_cast<std::uint32_t>(position);
  }
  first_ = 0;
  indexes_in_use_ = 0;
  skips_.clear();
}

UnexpectedMsg* UnexpectedQueue::search(const TagFilter& filter) {
  if (returned_.size() > max_returned) [[unlikely]] {
    rebuild();
  }
  UnexpectedMsg* found =
      search_array(filter, [&](const UnexpectedMsg& each) { return matches(filter, each); });
  for (const auto& [arrival, message] : returned_) {
    if (found != nullptr && found->arrival < arrival) {
      break;
    }
    if (matches(filter, *message)) {
      return message;
    }
  }
  return found;
}

UnexpectedMsg* UnexpectedQueue::find_unstalled(const TagFilter& filter,
                                               const Connection* excluded) {
  if (returned_.size() > max_returned) {
    rebuild();
  }
  const auto known = std::ranges::find_if(skips_, [&](const Skip& each) {
    return each.filter.mask == filter.mask && each.excluded == excluded &&
           masked(each.filter.tag ^ filter.tag, filter.mask) == 0;
  });
  Skip fresh{.filter = filter, .excluded = excluded, .passed = {excluded}};
  Skip& skip = known != skips_.end() ? *known : fresh;
  UnexpectedMsg* oldest_returned = search_returned_unstalled(skip);
  UnexpectedMsg* found = search_array_unstalled(skip, known != skips_.end());
  if (fresh.passed_messages >= long_skip) {
    if (skips_.size() == max_skips) {
      skips_.erase(skips_.begin());
    }
    skips_.push_back(std::move(fresh));
  }
  return oldest_returned != nullptr &&
                 (found == nullptr || oldest_returned->arrival < found->arrival)
             ? oldest_returned
             : found;
}

/// A returned message is usually its sender's oldest. So if a stalled sender has a returned message
/// that matches, all messages of that sender are skipped.
UnexpectedMsg* UnexpectedQueue::search_returned_unstalled(Skip& skip) const {
  UnexpectedMsg* oldest = nullptr;
  for (const auto& [arrival, message] : returned_) {
    if (matches(skip.filter, *message) && message->from->is_stalled()) {
      skip.passed.insert(message->from);
    } else if (matches(skip.filter, *message) && oldest == nullptr) {
      oldest = message;
    }
  }
  return oldest;
}

UnexpectedMsg* UnexpectedQueue::search_array_unstalled(Skip& skip, bool resumes) {
  const auto accept = [&](const UnexpectedMsg* each) {
    if (each == nullptr || !matches(skip.filter, *each)) {
      return false;
    }
    if (each->pending_rts != nullptr && each->from->is_stalled()) {
      skip.passed.insert(each->from);
    }
    const bool is_passed = skip.passed.contains(each->from);
    skip.passed_messages += is_passed ? 1U : 0U;
    return !is_passed;
  };
  UnexpectedMsg* found = nullptr;
  if (resumes) {
    const auto rest = std::span(array_).subspan(skip.position);
    const auto slot = std::ranges::find_if(rest, accept);
    found = slot != rest.end() ? *slot : nullptr;
  } else {
    found = search_array(skip.filter, [&](const UnexpectedMsg& each) { return accept(&each); });
  }
  skip.position = found != nullptr ? found->position : array_.size();
  return found;
}

template <class Accept>
UnexpectedMsg* UnexpectedQueue::search_array(const TagFilter& filter, const Accept& accept) {
  for (std::size_t position = first_; position < array_.size(); ++position) {
    if (position - first_ == short_scan) {
      if (Index* index = index_for(filter)) {
        return search_index(*index, filter, accept);
      }
    }
    if (UnexpectedMsg* message = array_[position]; message != nullptr && accept(*message)) {
      return message;
    }
  }
  return nullptr;
}

template <class Accept>
UnexpectedMsg* UnexpectedQueue::search_index(Index& index, const TagFilter& filter,
                                             const Accept& accept) {
  Index::Bucket& bucket = bucket_for(index, filter.tag, filter.sender);
  std::uint32_t previous = 0;
  for (std::uint32_t link = bucket.first; link != 0; link = index.next[link - 1]) {
    if (UnexpectedMsg* message = array_[link - 1]) {
      if (accept(*message)) {
        return message;
      }
      previous = link;
    } else {
      (previous != 0 ? index.next[previous - 1] : bucket.first) = index.next[link - 1];
      bucket.last = bucket.last == link ? previous : bucket.last;
    }
  }
  for (index.end = std::max(index.end, first_); index.end < array_.size(); ++index.end) {
    UnexpectedMsg* message = array_[index.end];
    if (message == nullptr) {
      continue;
    }
    if (accept(*message)) {
      return message;
    }
    Index::Bucket& message_bucket =
        bucket_for(index, message->tag, index.matches_source ? message->from->id() : PeerId::none);
    const auto link = static_cast<std::uint32_t>(index.end + 1);
    index.next[link - 1] = 0;
    (message_bucket.last != 0 ? index.next[message_bucket.last - 1] : message_bucket.first) = link;
    message_bucket.last = link;
  }
  return nullptr;
}

UnexpectedQueue::Index* UnexpectedQueue::index_for(const TagFilter& filter) {
  const bool matches_source = filter.sender != PeerId::none;
  for (Index& index : std::span(indexes_).first(indexes_in_use_)) {
    if (index.mask == filter.mask && index.matches_source == matches_source) {
      return &index;
    }
  }
  const std::size_t capacity = std::bit_ceil(array_.capacity());
  if (indexes_in_use_ == indexes_.size()) {
    if (indexes_.size() >= free_indexes &&
        (indexes_.size() + 1 - free_indexes) * capacity * index_bytes_per_position >
            budget_->spare() / 2) {
      return nullptr;
    }
    indexes_.emplace_back();
  }
  Index& index = indexes_[indexes_in_use_];
  index.buckets.assign(capacity / positions_per_bucket, {});
  index.next.resize(capacity);
  index.mask = filter.mask;
  index.matches_source = matches_source;
  index.end = 0;
  ++indexes_in_use_;
  return &index;
}

UnexpectedQueue::Index::Bucket& UnexpectedQueue::bucket_for(Index& index, Tag tag,
                                                            PeerId sender) const noexcept {
  const int shift = 64 - std::countr_zero(index.buckets.size());
  return index.buckets[hash_.mix(match_key(tag, index.mask, sender)) >> shift];
}

}  // namespace verbline::detail
