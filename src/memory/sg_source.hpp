#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "memory/sg_cursor.hpp"
#include "util/copy.hpp"
#include "util/iovec.hpp"
#include "util/os/checked_copy.hpp"

namespace verbline::detail {

/// The bytes that `SgSource::borrow` has found, which a link may send without a copy.
struct BorrowedParts {
  std::size_t count = 0;
  std::size_t size = 0;
  /// Set if there are no parts because the next bytes need `checked_copy`.
  bool needs_check = false;
  /// The position after the last part.
  Cursor end;
};

/// Yields the wire bytes of a request from registered memory. It checks each key, pins the memory,
/// uses `checked_copy` where the memory might fault, and applies an mkey's layout and transform.
template <KeyScope Scope>
class SgSource : public SgCursor<Scope, TransformDirection::to_wire> {
 public:
  /// Fills `out` with the next bytes, or fails the request and returns false. `needs_check` is that
  /// of a `borrow` just before, so that the copy policy is not asked twice.
  [[gnu::always_inline]] bool read(MutableBytes out, bool needs_check = false) {
    while (!out.empty()) {
      const PinnedSpan part = this->pin_at(this->position_, out.size());
      if (!part) [[unlikely]] {
        out = out.subspan(read_from_mkey(out));
        if (!this->ok()) {
          return false;
        }
        continue;
      }
      if (!needs_check && !part_needs_check(part, this->position_)) [[likely]] {
        move_bytes(out.data(), part.bytes);
      } else if (!checked_copy(out.data(), part.bytes)) {
        return this->fail(MkeyStatus::memory_fault);
      }
      this->advance(part.bytes.size());
      out = out.subspan(part.bytes.size());
    }
    return true;
  }

  /// Fills `parts` with up to `limit` of the next bytes, for sending them without a copy, and adds
  /// the pins that keep those bytes valid to `pins`. It stops at bytes that only `read` can give.
  /// The position does not change until `consume`.
  [[gnu::always_inline]] BorrowedParts borrow(std::span<Bytes> parts, std::uint64_t limit,
                                              std::vector<AccessRight::Pin>& pins) {
    BorrowedParts borrowed{.end = this->position_};
    limit = std::min(limit, this->remaining_);
    while (borrowed.count < parts.size() && borrowed.size < limit) {
      PinnedSpan part = this->pin_at(borrowed.end, limit - borrowed.size);
      if (!part || part_needs_check(part, borrowed.end)) [[unlikely]] {
        borrowed.needs_check = part && borrowed.count == 0;
        break;
      }
      if (part.pin) {
        pins.push_back(std::move(part.pin));
      }
      parts[borrowed.count++] = part.bytes;
      borrowed.size += part.bytes.size();
      borrowed.end.offset += part.bytes.size();
    }
    return borrowed;
  }

  void consume(const BorrowedParts& borrowed) noexcept {
    this->position_ = borrowed.end;
    this->remaining_ -= borrowed.size;
  }

 private:
  /// A faster `memmove`. The two ranges of a local copy request may overlap.
  static void move_bytes(std::byte* to, Bytes from) noexcept {
    if (from.size() == sizeof(std::uint64_t)) {
      std::memmove(to, from.data(), sizeof(std::uint64_t));
    } else if (const std::uint64_t distance = address_of(to) - address_of(from.data());
               std::min(distance, -distance) >= from.size()) {
      copy_bytes(to, from);
    } else {
      std::memmove(to, from.data(), from.size());
    }
  }

  [[nodiscard, gnu::always_inline]] bool part_needs_check(const PinnedSpan& part,
                                                          Cursor position) const noexcept {
    return this->scope_.needs_check(part,
                                    {.size = this->remaining_, .continues = position.offset != 0});
  }

  /// Fills as much of `out` as the current entry holds, and returns the number of bytes. Returns
  /// zero if the request has failed.
  [[gnu::noinline]] std::size_t read_from_mkey(MutableBytes out) {
    if (!this->open_mkey()) {
      return 0;
    }
    const std::size_t count = std::min<std::uint64_t>(out.size(), this->remaining_in_entry());
    if (!this->transfer_->read(out.first(count))) {
      this->fail(this->transfer_->failure());
      return 0;
    }
    this->advance_in_mkey(count);
    return count;
  }
};

}  // namespace verbline::detail
