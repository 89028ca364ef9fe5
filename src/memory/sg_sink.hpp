#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "memory/sg_cursor.hpp"
#include "util/copy.hpp"
#include "util/os/checked_copy.hpp"

namespace verbline::detail {

/// Copies `from` into pinned memory. Returns false if `needs_check` is set and the memory faults.
[[nodiscard]] inline bool copy_into_pinned(std::byte* to, Bytes from, bool needs_check) noexcept {
  if (needs_check) [[unlikely]] {
    return checked_copy(to, from);
  }
  copy_bytes(to, from);
  return true;
}

/// The fast path for a short message that fits into one entry in a region: one key check, one copy
/// and no cursor. For any other entry it writes nothing and returns `refused`; use an `SgSink`
/// then.
template <KeyScope Scope>
[[gnu::always_inline]] inline MkeyStatus write_contiguous(const Scope& scope,
                                                          const typename Scope::Entry& entry,
                                                          Bytes message) noexcept {
  const PinnedSpan span = scope.pin(entry);
  if (span.bytes.size() < message.size()) [[unlikely]] {
    return MkeyStatus::refused;
  }
  const bool needs_check = scope.needs_check(span, {.size = message.size(), .writes = true});
  return copy_into_pinned(span.bytes.data(), message, needs_check) ? MkeyStatus::none
                                                                   : MkeyStatus::memory_fault;
}

/// Stores the wire bytes of a request in registered memory. It checks each key, pins the memory,
/// says where the memory might fault, and applies an mkey's layout and transform.
///
/// The caller writes into the room that `space` gives, so that a socket can receive straight into
/// the registered memory.
template <KeyScope Scope>
class SgSink : public SgCursor<Scope, TransformDirection::to_memory> {
 public:
  /// Room for the next bytes, which stays pinned until `placed`. It is empty if the request is
  /// complete or has failed.
  MutableBytes space() {
    if (!this->ok() || this->remaining_ == 0) [[unlikely]] {
      return {};
    }
    const MutableBytes room = space_in_region();
    return !room.empty() ? room : space_in_mkey();
  }

  /// `space` for a request that is under way. It is empty unless the current entry is in a region.
  [[gnu::always_inline]] MutableBytes space_in_region() noexcept {
    PinnedSpan room = this->pin_at(this->position_, this->remaining_);
    if (!room) [[unlikely]] {
      return {};
    }
    is_room_checked_ = this->scope_.needs_check(
        room,
        {.size = room.bytes.size(), .writes = true, .continues = this->position_.offset != 0});
    pin_ = std::move(room.pin);
    return room.bytes;
  }

  /// Whether the room from `space` might fault, so that only the kernel may write to it.
  [[nodiscard]] bool is_room_checked() const noexcept { return is_room_checked_; }

  /// Must follow each `space` that gave room. `count` bytes have been written there.
  void placed(std::size_t count) noexcept {
    if (this->transfer_) [[unlikely]] {
      placed_in_mkey(count);
      return;
    }
    pin_ = AccessRight::Pin();
    this->advance(count);
  }

  /// Copies `bytes` into `room`, which is from `space` and large enough, and calls `placed`.
  void fill(MutableBytes room, Bytes bytes) noexcept {
    if (copy_into_pinned(room.data(), bytes, is_room_checked_)) {
      placed(bytes.size());
    } else {
      placed(0);
      this->fail(MkeyStatus::memory_fault);
    }
  }

  /// Stores all of `bytes`, which are no more than `remaining`, unless the request fails.
  void write(Bytes bytes) {
    while (!bytes.empty()) {
      const MutableBytes room = space();
      if (room.empty()) {
        return;
      }
      const std::size_t count = std::min(room.size(), bytes.size());
      fill(room, bytes.first(count));
      bytes = bytes.subspan(count);
    }
  }

  /// Unpins the room from `space`, if `placed` will never follow.
  void unpin() noexcept {
    pin_ = AccessRight::Pin();
    this->close_mkey();
  }

 private:
  [[gnu::noinline]] MutableBytes space_in_mkey() {
    if (!this->open_mkey()) {
      return {};
    }
    const MutableBytes room = this->transfer_->space();
    is_room_checked_ = this->transfer_->is_room_checked();
    if (room.empty()) {
      this->fail(MkeyStatus::refused);
    }
    return room;
  }

  [[gnu::noinline]] void placed_in_mkey(std::size_t count) noexcept {
    if (this->transfer_->placed(count)) {
      this->advance_in_mkey(count);
    } else {
      this->fail(this->transfer_->failure());
    }
  }

  AccessRight::Pin pin_;
  bool is_room_checked_ = false;
};

}  // namespace verbline::detail
