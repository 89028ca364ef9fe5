#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "memory/sg_sink.hpp"
#include "util/iovec.hpp"
#include "util/os/barrier.hpp"

// Verbs programs poll the end of a buffer to learn that a write has arrived, because a card stores
// the bytes in order. A `memcpy` does not, so the bytes in the last aligned word are stored apart.

namespace verbline::detail {

/// How many bytes of `room`, which is not empty, lie in its last aligned word.
inline std::size_t last_word_size(MutableBytes room) noexcept {
  const std::size_t size =
      ((address_of(room.data()) + room.size() - 1) % sizeof(std::uint64_t)) + 1;
  return std::min(size, room.size());
}

/// `room` without its last word. If only that word is left, the result is `room`, and the stores
/// that follow become visible after all earlier stores.
inline MutableBytes before_last_word(MutableBytes room) noexcept {
  if (room.empty() || last_word_size(room) == room.size()) {
    store_barrier();
    return room;
  }
  return room.first(room.size() - last_word_size(room));
}

/// `write_contiguous` that stores the last word last. A whole word is stored atomically.
template <KeyScope Scope>
MkeyStatus write_in_order(const Scope& scope, const typename Scope::Entry& entry,
                          Bytes message) noexcept {
  const PinnedSpan span = scope.pin(entry);
  if (span.bytes.size() < message.size()) [[unlikely]] {
    return MkeyStatus::refused;
  }
  const bool needs_check = scope.needs_check(span, {.size = message.size(), .writes = true});
  const std::size_t head = message.size() - last_word_size(span.bytes.first(message.size()));
  if (head != 0 && !copy_into_pinned(span.bytes.data(), message.first(head), needs_check)) {
    return MkeyStatus::memory_fault;
  }
  std::byte* const last = span.bytes.data() + head;
  const Bytes tail = message.subspan(head);
  if (tail.size() != sizeof(std::uint64_t)) {
    store_barrier();
    return copy_into_pinned(last, tail, needs_check) ? MkeyStatus::none : MkeyStatus::memory_fault;
  }
  if (needs_check && !is_word_writable(last)) {
    return MkeyStatus::memory_fault;
  }
  std::uint64_t word = 0;
  std::memcpy(&word, tail.data(), sizeof word);
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(last)).store(word, std::memory_order_release);
  return MkeyStatus::none;
}

}  // namespace verbline::detail
