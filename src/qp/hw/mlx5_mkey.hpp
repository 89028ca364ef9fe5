#pragma once

#include <infiniband/mlx5dv.h>

#include <memory>
#include <optional>

#include "qp/hw/keys.hpp"
#include "qp/wqe_details.hpp"

// Mkeys that an mlx5 card carries out itself.

namespace verbline::detail::hw {

using Mlx5Mkey = Owned<mlx5dv_mkey, mlx5dv_destroy_mkey>;

/// Whether the card can do all that such an mkey may be asked to.
bool device_supports(const Offloads& offloads, const MkeyOptions& options) noexcept;

Mlx5Mkey make_mlx5_mkey(const Pd& domain, const MkeyOptions& options);

/// Throws, naming the field, if the card lacks something for `settings`. It gives the card their
/// encryption key.
void prepare_device_for(const std::shared_ptr<Keys>& keys, const MkeySettings& settings);

/// Adds the request that gives `mkey` all of the settings of `configure`, so that it keeps nothing
/// from before an invalidation. They make it usable. Returns false if their encryption key has been
/// destroyed.
bool build_configure(mlx5dv_qp_ex* pair, const std::shared_ptr<Keys>& keys, mlx5dv_mkey* mkey,
                     const WqeDetails& configure);

/// `signature` is the one that the mkey had last.
std::optional<SignatureError> take_error_of(mlx5dv_mkey* mkey, const Signature& signature);

}  // namespace verbline::detail::hw
