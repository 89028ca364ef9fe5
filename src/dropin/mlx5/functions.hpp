#pragma once

#include "dropin/verbs/functions.hpp"
#include "dropin/verbs/verbs_qp.hpp"

// The functions of libmlx5, which work only under `verbline run --as mlx5`.

namespace verbline::detail::dropin {

void add_mlx5_functions(CoreApi& api) noexcept;
void add_mkey_functions(CoreApi& api) noexcept;

/// Fills in the members of `mlx5dv_qp_ex` that configure mkeys.
void add_mkey_recorders(mlx5dv_qp_ex& table) noexcept;

inline void check_mlx5() {
  if (!adapter().run.is_mlx5) {
    refuse(EOPNOTSUPP, "the device is no mlx5; use `verbline run --as mlx5`");
  }
}

}  // namespace verbline::detail::dropin
