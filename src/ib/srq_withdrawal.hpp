#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "ib/ibv_qp.hpp"

namespace verbline::detail::ib {

/// Takes receives back from an SRQ. Verbs has no call for this. So a QP that is connected to itself
/// consumes the receives with RDMA writes of zero bytes with immediate data, which touch no buffer.
class SrqWithdrawal : NonMovable {
 public:
  /// Creates the QP and its CQ, so that `run` needs no more resources of the device.
  SrqWithdrawal(const Pd& pd, ibv_srq* srq);

  /// Takes back the receives that no message has begun to fill, and calls `withdrawn` with the
  /// `wr_id` of each, oldest first. The SRQ must hold at most `count` receives, and nothing may be
  /// posted to it meanwhile. Throws if the device fails.
  void run(std::size_t count, const std::function<void(std::uint64_t)>& withdrawn);

 private:
  Owned<ibv_cq> cq_;
  IbvQp qp_;
};

}  // namespace verbline::detail::ib
