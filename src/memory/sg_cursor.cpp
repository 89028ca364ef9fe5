#include "memory/sg_cursor.hpp"

namespace verbline::detail {

MkeyStatus locate_entry(const MkeyState* mkey, TransformDirection direction, Span entry,
                        std::uint64_t used, MemoryAccess wanted, Extent& extent) noexcept {
  if (mkey == nullptr) {
    return MkeyStatus::refused;
  }
  const MkeyStatus status = mkey->locate(direction, {entry.offset, used}, wanted, extent);
  if (status != MkeyStatus::none) {
    return status;
  }
  return end_of(entry.offset, entry.length) <= mkey->settings()->wire_size()
             ? MkeyStatus::none
             : MkeyStatus::out_of_bounds;
}

}  // namespace verbline::detail
