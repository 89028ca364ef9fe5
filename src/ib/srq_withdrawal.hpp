#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "ib/pd.hpp"

namespace verbline::detail::ib {

/// Takes back the receives of `srq` that no message has begun to fill, and calls `withdrawn` with
/// the `wr_id` of each, oldest first. The SRQ must hold at most `count` receives, and nothing may
/// be posted to it meanwhile. Throws if the device fails, or has no room for another QP.
///
/// Verbs has no call for this. So a QP that is connected to itself consumes the receives with RDMA
/// writes of zero bytes with immediate data, which touch no buffer.
void withdraw_receives(const Pd& pd, ibv_srq* srq, std::size_t count,
                       const std::function<void(std::uint64_t)>& withdrawn);

}  // namespace verbline::detail::ib
