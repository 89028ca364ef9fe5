#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "memory/mkey_transfer.hpp"
#include "memory/sg_list.hpp"

namespace verbline::detail {

/// Says which memory one request may access: that of a PD's lkeys, of a QP's rkeys, or of a grant.
/// It is a small value and not an interface, so that the key check is inlined.
///
/// `Entry` is an entry of the request's scatter-gather list, with an `address` and a `length`.
template <class Scope>
concept KeyScope = requires(const Scope scope, const typename Scope::Entry entry, PinnedSpan span) {
  // Checks and pins all of an entry. Gives nothing if the key is refused, or is an mkey.
  { scope.pin(entry) } -> std::same_as<PinnedSpan>;
  // Whether the result of `pin` may be accessed only with `checked_copy`.
  { scope.needs_check(span, CopyStep()) } -> std::same_as<bool>;
  // The entry's mkey or null, the rights needed on that mkey, and what a signature error does.
  { scope.find_mkey(entry) } -> std::same_as<std::shared_ptr<MkeyState>>;
  { scope.wanted } -> std::convertible_to<MemoryAccess>;
  { Scope::on_bad_signature } -> std::convertible_to<MkeyTransfer::OnBadSignature>;
};

/// Checks a transfer of the first `used` bytes of `entry`, which is a range of `mkey`, and fills in
/// `extent`. Returns `refused` if `mkey` is null.
MkeyStatus locate_entry(const MkeyState* mkey, TransformDirection direction, Span entry,
                        std::uint64_t used, MemoryAccess wanted, Extent& extent) noexcept;

/// The part of `check_entries` for an entry that is not in a region.
template <KeyScope Scope>
[[gnu::noinline]] MkeyStatus check_mkey_entry(Scope scope, typename Scope::Entry entry,
                                              TransformDirection direction,
                                              std::uint64_t used) noexcept {
  Extent extent;
  return locate_entry(scope.find_mkey(entry).get(), direction, {entry.address, entry.length}, used,
                      scope.wanted, extent);
}

/// Checks the keys of the entries that hold the first `length` bytes of a list. As in verbs, all of
/// an entry must lie in its region or mkey, however little of the entry is used.
template <KeyScope Scope>
[[gnu::always_inline]] inline MkeyStatus check_entries(
    const Scope& scope, std::span<const typename Scope::Entry> entries,
    TransformDirection direction, std::uint64_t length) noexcept {
  for (std::size_t index = 0; length != 0; ++index) {
    const auto& entry = entries[index];
    const std::uint64_t used = std::min<std::uint64_t>(length, entry.length);
    length -= used;
    if (scope.pin(entry)) [[likely]] {
      continue;
    }
    if (const MkeyStatus status = check_mkey_entry(scope, entry, direction, used);
        status != MkeyStatus::none) {
      return status;
    }
  }
  return MkeyStatus::none;
}

/// A request's position in a scatter-gather list whose entries are protected by keys. It is the
/// base of `SgSource` and `SgSink`, which move the bytes.
///
/// An entry in a region is handled inline, and its key is checked again at each step, because the
/// region may be deregistered in the meantime. An entry in an mkey gets an `MkeyTransfer`. The
/// first failure ends the request, and stays in `status`. One cursor serves request after request.
template <KeyScope Scope, TransformDirection direction>
class SgCursor : NonMovable {
 public:
  using Entry = typename Scope::Entry;

  /// Starts a request for the first `length` bytes of `entries`. No entry is empty, and the list
  /// outlives the request.
  [[gnu::always_inline]] void start(const Scope& scope, std::span<const Entry> entries,
                                    std::uint64_t length) noexcept {
    if (transfer_) [[unlikely]] {
      close_mkey();
    }
    scope_ = scope;
    entries_ = entries;
    position_ = {};
    remaining_ = length;
    status_ = MkeyStatus::none;
    is_validated_ = has_signature_error_ = false;
  }

  /// Starts a request for one range.
  [[gnu::always_inline]] void start(const Scope& scope, const Entry& range) noexcept {
    only_entry_ = range;
    start(scope, {&only_entry_, 1}, range.length);
  }

  /// Abandons the rest of the request.
  void stop() noexcept {
    if (transfer_) [[unlikely]] {
      close_mkey();
    }
    remaining_ = 0;
  }

  /// Checks all keys before the first byte has moved, so that a bad request moves nothing.
  bool validate() noexcept {
    status_ = check_entries(scope_, entries_, direction, remaining_);
    is_validated_ = true;
    return ok();
  }

  /// Starts the transfer through the current entry's mkey, unless it is under way. Fails the
  /// request if the entry has no mkey, or if that mkey or a later key refuses.
  [[gnu::noinline]] bool open_mkey() {
    if (transfer_) {
      return true;
    }
    const Entry& entry = entry_at(position_);
    const std::uint64_t used = remaining_in_entry();
    std::shared_ptr<MkeyState> mkey = scope_.find_mkey(entry);
    Extent extent;
    MkeyStatus status = locate_entry(mkey.get(), direction, {entry.address, entry.length}, used,
                                     scope_.wanted, extent);
    if (status == MkeyStatus::none && !is_validated_) {
      status = check_entries(scope_, entries_.subspan(position_.index + 1), direction,
                             remaining_ - used);
    }
    if (status != MkeyStatus::none) {
      // A key that passed validation has changed during the request.
      return fail(is_validated_ ? MkeyStatus::refused : status);
    }
    is_validated_ = true;
    transfer_.emplace(std::move(mkey), direction, extent, Scope::on_bad_signature);
    return true;
  }

  /// Fails the request. Always returns false.
  bool fail(MkeyStatus status) noexcept {
    status_ = status;
    return false;
  }

  [[nodiscard]] bool ok() const noexcept { return status_ == MkeyStatus::none; }
  [[nodiscard]] MkeyStatus status() const noexcept { return status_; }
  [[nodiscard]] std::uint64_t remaining() const noexcept { return remaining_; }
  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

  /// Whether `range` is the next part of a request for one range.
  [[nodiscard]] bool continues_with(const Entry& range) const noexcept {
    return range.length <= remaining_ && range.address == only_entry_.address + position_.offset;
  }

 protected:
  /// Pins up to `limit` bytes at `position`, which is not the end of the request. Gives nothing if
  /// the entry is not in a region that allows the access; `open_mkey` then decides.
  [[nodiscard, gnu::always_inline]] PinnedSpan pin_at(Cursor& position,
                                                      std::uint64_t limit) const noexcept {
    if (transfer_) [[unlikely]] {
      return {};
    }
    PinnedSpan span = scope_.pin(entry_at(position));
    if (span) [[likely]] {
      span.bytes = {span.bytes.data() + position.offset,
                    std::min<std::uint64_t>(limit, span.bytes.size() - position.offset)};
    }
    return span;
  }

  [[nodiscard]] std::uint64_t remaining_in_entry() const noexcept {
    return std::min<std::uint64_t>(remaining_, entries_[position_.index].length - position_.offset);
  }

  /// `count` bytes of the current entry have moved.
  void advance(std::size_t count) noexcept {
    position_.offset += count;
    remaining_ -= count;
  }

  /// The same for an entry in an mkey.
  void advance_in_mkey(std::size_t count) noexcept {
    has_signature_error_ |= transfer_->has_signature_error();
    advance(count);
    if (remaining_in_entry() == 0) {
      close_mkey();
    }
  }

  [[gnu::noinline]] void close_mkey() noexcept { transfer_.reset(); }

  Scope scope_{};
  Cursor position_;
  std::uint64_t remaining_ = 0;
  /// Set while the current entry is in an mkey.
  std::optional<MkeyTransfer> transfer_;

 private:
  [[nodiscard, gnu::always_inline]] const Entry& entry_at(Cursor& position) const noexcept {
    skip_finished_entries(position, entries_.size(),
                          [this](std::size_t index) { return entries_[index].length; });
    return entries_[position.index];
  }

  std::span<const Entry> entries_;
  Entry only_entry_{0, 0, 0};
  MkeyStatus status_ = MkeyStatus::none;
  bool is_validated_ = false;
  bool has_signature_error_ = false;
};

}  // namespace verbline::detail
