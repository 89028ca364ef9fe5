#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "ib/ibv_qp.hpp"
#include "qp/hw/keys.hpp"
#include "qp/send_queue.hpp"

struct mlx5dv_qp_ex;  // NOLINT(readability-identifier-naming): it is rdma-core's.

namespace verbline::detail::hw {

/// Configuring a signature takes so many of the places in a card's send queue.
inline constexpr std::uint32_t slots_per_configure = 3;

/// Makes a queue pair whose shape has `mlx5`, or returns null and sets `errno`.
ibv_qp* create_mlx5_pair(const Port& port, const IbvQp::QpInitAttrs& init_attrs,
                         const ibv_qp_init_attr& plain);

/// Posts to such a queue pair, which outlives it, through `ibv_qp_ex` and `mlx5dv_qp_ex`.
class Mlx5Poster : NonMovable {
 public:
  Mlx5Poster(IbvQp& pair, std::shared_ptr<Keys> keys, bool has_streams);

  /// Throws unless the card can reach `target`.
  void prepare_for(const DcAddress& target) { handle_for(target); }

  /// Posts all of `list` or none. Its requests stand for the next ones of `wqes`. Those that have
  /// the opcode `IBV_WR_DRIVER1` are built from their `Wqe` alone.
  Posted post(SendList& list, const WqeList& wqes) noexcept;

  /// In the state SQD: turns the request with this id into a NOP, if it has not run yet.
  bool cancel(std::uint64_t id);

  void reset_stream(std::uint16_t id);

 private:
  using Ah = Owned<ibv_ah, ibv_destroy_ah>;

  ibv_ah* handle_for(const DcAddress& target);
  void build_plain(const ibv_send_wr& request, const Wqe& wqe);
  bool build_extended(const Wqe& wqe);
  void build_raw(const Wqe& wqe);

  IbvQp* pair_;
  std::shared_ptr<Keys> keys_;
  ibv_qp_ex* common_;
  mlx5dv_qp_ex* extended_;
  bool has_streams_;
  bool follows_configure_ = false;
  /// By GID and LID.
  std::map<std::pair<std::array<std::byte, 16>, std::uint16_t>, Ah> handles_;
};

}  // namespace verbline::detail::hw
