#pragma once

#include <cstdint>
#include <memory>

#include "endpoint/frames.hpp"
#include "endpoint/grant/grant_memory.hpp"
#include "memory/mkey_transfer.hpp"

namespace verbline::detail {

/// The copy policies of one `RmaTarget`.
struct GrantCopyPolicies {
  explicit GrantCopyPolicies(const Loop& loop) noexcept
      : registered(loop, 4096), allocated(loop, 0) {}

  /// For the program's own memory. The budget is larger than a QP's, because a request on an
  /// endpoint costs more to begin with, which makes the checks less noticeable.
  CopyPolicy registered;
  /// For memory that the library has allocated, whose mappings are queried only once in a period.
  CopyPolicy allocated;
};

/// The `KeyScope` of a peer's access through a grant. The caller checks each range against the
/// grant's bounds, and keeps the grant pinned while bytes move, because a peer is told which of
/// those two steps has failed, and one pin covers all ranges of a read.
struct GrantScope {
  /// Its address is an offset in `region`, or else in the grant's mkey.
  using Entry = Layout::Run;
  static constexpr auto on_bad_signature = MkeyTransfer::OnBadSignature::fail;

  /// For a grant of an mkey.
  [[nodiscard]] Entry entry_for(Range range) const noexcept {
    return {.address = right->offset() + range.offset, .length = range.size};
  }
  [[nodiscard]] static Entry entry_for(const Slice& slice) noexcept {
    return {.address = slice.offset, .length = slice.size};
  }

  [[nodiscard]] PinnedSpan pin(const Entry& entry) const noexcept {
    if (region == nullptr) [[unlikely]] {
      return {};
    }
    return {.bytes = {region->bytes().data() + entry.address, entry.length}, .pin = {}};
  }

  /// All of `region` gets the same answer.
  [[nodiscard]] bool needs_check(CopyStep step) const noexcept {
    step.size = has_later_frames ? UINT64_MAX : step.size;
    step.continues |= has_earlier_frames;
    CopyPolicy& policy = region->state->file() ? policies->allocated : policies->registered;
    return policy.needs_check(region->bytes(), region->mapping_info, step);
  }
  [[nodiscard]] bool needs_check(const PinnedSpan& /*span*/, CopyStep step) const noexcept {
    return needs_check(step);
  }

  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(const Entry& /*entry*/) const noexcept {
    return right->mkey();
  }

  const AccessRight* right = nullptr;
  /// The one region that the access touches, or null for a grant of an mkey.
  GrantedRegion* region = nullptr;
  GrantCopyPolicies* policies = nullptr;
  MemoryAccess wanted = MemoryAccess::none;
  /// A cursor sees one frame of a write at a time, but the copy policy decides by the whole write.
  bool has_earlier_frames = false;
  bool has_later_frames = false;
};

}  // namespace verbline::detail
