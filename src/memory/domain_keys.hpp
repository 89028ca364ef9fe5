#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <verbline/work_request.hpp>

#include "memory/access_right.hpp"
#include "memory/copy_policy.hpp"
#include "offload/layout.hpp"

namespace verbline::detail {

class MkeyState;
struct KeyedMemory;

/// Memory that a key has allowed. Keep it only while copying.
struct PinnedSpan {
  explicit operator bool() const noexcept { return !bytes.empty(); }

  /// Whether the bytes may be touched only through `checked_copy`.
  [[nodiscard]] bool needs_check(CopyPolicy& policy, CopyStep step) const noexcept;

  MutableBytes bytes;
  AccessRight::Pin pin;
  /// Null if the bytes are the library's own.
  const KeyedMemory* memory = nullptr;
};

/// Memory that has a key: a region, or a window's part of one.
struct KeyedMemory {
  /// `length` is not zero.
  [[nodiscard]] PinnedSpan pin(std::uint64_t start, std::uint64_t length,
                               MemoryAccess wanted) const noexcept {
    // An address below the first wraps round to an offset that no bounds allow.
    const std::uint64_t offset = start - address;
    const Bounds bounds{.size = bytes.size()};
    if (!allows(access, wanted) ||
        bounds.check(Access::none, offset, end_of(offset, length)) != AccessStatus::allowed) {
      return {};
    }
    AccessRight::Pin pin = right != nullptr ? AccessRight::Pin(*right) : AccessRight::Pin();
    if (right != nullptr && !pin) {
      return {};
    }
    return {.bytes = {bytes.data() + offset, length}, .pin = std::move(pin), .memory = this};
  }

  MemoryAccess access = MemoryAccess::none;
  MutableBytes bytes;
  /// What requests call the first byte.
  std::uint64_t address = 0;
  /// Set if the memory is a `Region`'s, which any thread may destroy.
  std::shared_ptr<AccessRight> right;
  mutable MappingInfo mapping_info{};
};

inline bool PinnedSpan::needs_check(CopyPolicy& policy, CopyStep step) const noexcept {
  return memory != nullptr && policy.needs_check(memory->bytes, memory->mapping_info, step);
}

/// The local keys of one protection domain, for whatever moves bytes with the processor.
class DomainKeys {
 public:
  virtual ~DomainKeys() = default;

  /// A range of a region, which is not empty. Nothing if its key refuses.
  [[nodiscard]] virtual PinnedSpan pin(Layout::Run range, MemoryAccess wanted) const noexcept = 0;

  /// Null if it is no mkey's.
  [[nodiscard]] virtual std::shared_ptr<MkeyState> find_mkey(std::uint32_t key) const noexcept = 0;

  /// As `PinnedSpan::needs_check`, for a caller that has no policy of its own.
  [[nodiscard]] bool needs_check(const PinnedSpan& part, CopyStep step) const noexcept {
    copy_policy_.end_batch();
    return part.needs_check(copy_policy_, step);
  }

 private:
  mutable CopyPolicy copy_policy_;
};

}  // namespace verbline::detail
