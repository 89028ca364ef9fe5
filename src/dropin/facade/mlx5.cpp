// The functions of libmlx5 that do not need the core.

#include <cstring>

#include "dropin/facade/export.hpp"

// This function cannot report a failure. No object can be exported, so every size is zero.
VERBLINE_EXPORT(void, _mlx5dv_get_export_sizes, (void* sizes, std::size_t length)) {
  std::memset(sizes, 0, length);
}
