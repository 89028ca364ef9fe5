#pragma once

#include <verbline/bytes.hpp>

namespace verbline::detail {

/// The accesses to a range that cannot fault, until the application itself changes the mapping. No
/// access to a mapped file is safe, since another process can truncate the file.
struct SafeAccess {
  bool read = false;
  bool write = false;
  /// True if the kernel lacks `PROCMAP_QUERY`, so that all mappings had to be scanned.
  bool was_scanned = false;
};

/// Asks the kernel which accesses to `range` are safe. If the kernel gives no answer, for example
/// without `/proc`, no access is safe.
SafeAccess safe_access_to(Bytes range) noexcept;

}  // namespace verbline::detail
