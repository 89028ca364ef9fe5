#pragma once

#include <verbline/bytes.hpp>

namespace verbline::detail {

/// What the processor may do to a range without a fault, until the program itself changes the
/// mapping. A mapped file allows nothing, since another process can truncate the file.
struct SafeAccess {
  bool read = false;
  bool write = false;
  /// The kernel lacks `PROCMAP_QUERY`, so the answer took a scan of all mappings.
  bool was_scanned = false;
};

/// Asks the kernel. It allows nothing if the kernel does not tell, as where there is no `/proc`.
SafeAccess safe_access_to(Bytes range) noexcept;

}  // namespace verbline::detail
