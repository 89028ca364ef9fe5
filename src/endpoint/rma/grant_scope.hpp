#pragma once

#include <cstdint>
#include <memory>

#include "endpoint/frames.hpp"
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
  /// Its address is an offset in the grant's region or mkey.
  using Entry = Layout::Run;
  static constexpr auto on_bad_signature = MkeyTransfer::OnBadSignature::fail;

  [[nodiscard]] Entry entry_for(Range range) const noexcept {
    return {.address = right->offset() + range.offset, .length = range.size};
  }

  [[nodiscard]] PinnedSpan pin(const Entry& entry) const noexcept {
    if (right->mkey() != nullptr) [[unlikely]] {
      return {};
    }
    return {.bytes = {right->region().bytes().data() + entry.address, entry.length}, .pin = {}};
  }

  /// All of a grant's memory gets the same answer.
  [[nodiscard]] bool needs_check(CopyStep step) const noexcept {
    step.size = has_later_frames ? UINT64_MAX : step.size;
    step.continues |= has_earlier_frames;
    CopyPolicy& policy = right->region().file() ? policies->allocated : policies->registered;
    return policy.needs_check({right->data(), right->bounds().size}, *mapping_info, step);
  }
  [[nodiscard]] bool needs_check(const PinnedSpan& /*span*/, CopyStep step) const noexcept {
    return needs_check(step);
  }

  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(const Entry& /*entry*/) const noexcept {
    return right->mkey();
  }

  const AccessRight* right = nullptr;
  MappingInfo* mapping_info = nullptr;
  GrantCopyPolicies* policies = nullptr;
  MemoryAccess wanted = MemoryAccess::none;
  /// A cursor sees one frame of a write at a time, but the copy policy decides by the whole write.
  bool has_earlier_frames = false;
  bool has_later_frames = false;
};

}  // namespace verbline::detail
