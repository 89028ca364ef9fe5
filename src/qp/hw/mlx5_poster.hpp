#pragma once

#include <cstdint>

#include "ib/mlx5/mlx5_qp.hpp"
#include "qp/hw/hw_key_table.hpp"
#include "qp/send_queue.hpp"

namespace verbline::detail::hw {

/// Posts the WQEs of a QP that was created through `mlx5dv`. Beside what `ibv_post_send` can do, it
/// builds mkey configurations, memcpy requests, raw WQEs and DC addresses.
class Mlx5Poster : NonMovable {
 public:
  Mlx5Poster(ib::IbvQp& qp, const HwKeyTable& keys, bool has_streams)
      : qp_(qp), keys_(&keys), handles_(keys.pd()), has_streams_(has_streams) {}

  ib::Mlx5QpEx& qp() noexcept { return qp_; }

  /// Throws unless the device can reach `target`.
  void check_reachable(const DcAddress& target) { handle_for(target); }

  /// Posts all of `list` or nothing. Its requests belong to the first unsent WQEs of `wqes`, in
  /// order. A request with the opcode `IBV_WR_DRIVER1` is built from its WQE alone.
  ib::PostResult post(ib::SendList& list, const WqeList& wqes) noexcept;

 private:
  ibv_ah* handle_for(const DcAddress& target);

  /// Returns false if the WQE cannot be built.
  bool build(const ibv_send_wr& request, const Wqe& wqe);
  void build_standard(const ibv_send_wr& request, const Wqe& wqe);
  void build_raw(const Wqe& wqe);

  ib::Mlx5QpEx qp_;
  const HwKeyTable* keys_;
  ib::AhCache handles_;
  bool has_streams_;
  bool follows_configure_ = false;
};

}  // namespace verbline::detail::hw
