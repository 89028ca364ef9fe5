#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <verbline/work_request.hpp>

#include "memory/permit.hpp"
#include "offload/layout.hpp"

namespace verbline::detail {

class MkeyState;

/// Memory that a key has allowed. Keep it only while copying.
struct Reach {
  explicit operator bool() const noexcept { return !bytes.empty(); }

  MutableBytes bytes;
  Permit::Pin pin;
};

/// Memory that has a key: a region, or a window's part of one.
struct KeyedMemory {
  /// `length` is not zero.
  [[nodiscard]] Reach reach(std::uint64_t start, std::uint64_t length,
                            MemoryAccess wanted) const noexcept {
    // An address below the first wraps round to an offset that no bounds allow.
    const std::uint64_t offset = start - address;
    const Bounds bounds{.size = bytes.size()};
    if (!allows(access, wanted) ||
        bounds.check(Access::none, offset, end_of(offset, length)) != Verdict::allowed) {
      return {};
    }
    Permit::Pin pin = permit != nullptr ? Permit::Pin(*permit) : Permit::Pin();
    if (permit != nullptr && !pin) {
      return {};
    }
    return {.bytes = {bytes.data() + offset, length}, .pin = std::move(pin)};
  }

  MemoryAccess access = MemoryAccess::none;
  MutableBytes bytes;
  /// What requests call the first byte.
  std::uint64_t address = 0;
  /// Set if the memory is a `Region`'s, which any thread may destroy.
  std::shared_ptr<Permit> permit;
};

/// The local keys of one protection domain, for whatever moves bytes with the processor.
class DomainKeys {
 public:
  virtual ~DomainKeys() = default;

  /// A range of a region, which is not empty. Nothing if its key refuses.
  [[nodiscard]] virtual Reach reach(Layout::Run range, MemoryAccess wanted) const noexcept = 0;

  /// Null if it is no mkey's.
  [[nodiscard]] virtual std::shared_ptr<MkeyState> find_mkey(std::uint32_t key) const noexcept = 0;
};

}  // namespace verbline::detail
