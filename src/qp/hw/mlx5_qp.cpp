#include "qp/hw/mlx5_qp.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "qp/hw/mlx5_mkey.hpp"
#include "qp/raw_wqe.hpp"
#include "util/errors.hpp"

namespace verbline::detail::hw {
namespace {

/// A request copies what it needs of an address handle, so all can go when there are this many.
constexpr std::size_t max_handles = 4096;

std::uint64_t common_operations(const Port& port, bool is_dc) noexcept {
  std::uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                             IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE |
                             IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ;
  if (port.has_atomics) {
    operations |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  }
  if (!is_dc) {
    operations |= IBV_QP_EX_WITH_LOCAL_INV;
    operations |= port.has_windows ? unsigned{IBV_QP_EX_WITH_BIND_MW} : 0U;
  }
  return operations;
}

void ask_for_dc(const DcRole& role, ibv_qp_init_attr_ex& common,
                mlx5dv_qp_init_attr& own) noexcept {
  common.qp_type = IBV_QPT_DRIVER;
  common.cap.max_recv_wr = common.cap.max_recv_sge = 0;
  own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DC;
  own.dc_init_attr.dc_type = role.key ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI;
  if (role.key) {
    common.cap = {};
    common.send_cq = common.recv_cq;
    own.dc_init_attr.dct_access_key = *role.key;
  } else if (role.streams) {
    own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS;
    own.dc_init_attr.dci_streams = {
        .log_num_concurent = static_cast<std::uint8_t>(std::countr_zero(role.streams->concurrent)),
        .log_num_errored = static_cast<std::uint8_t>(std::countr_zero(role.streams->error_limit))};
  }
}

void build_operation(ibv_qp_ex* pair, const ibv_send_wr& request) noexcept {
  const auto& [address, key] = request.wr.rdma;
  const auto& atomic = request.wr.atomic;
  switch (request.opcode) {
    case IBV_WR_SEND_WITH_IMM:
      ibv_wr_send_imm(pair, request.imm_data);
      break;
    case IBV_WR_SEND_WITH_INV:
      ibv_wr_send_inv(pair, request.invalidate_rkey);
      break;
    case IBV_WR_RDMA_WRITE:
      ibv_wr_rdma_write(pair, key, address);
      break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      ibv_wr_rdma_write_imm(pair, key, address, request.imm_data);
      break;
    case IBV_WR_RDMA_READ:
      ibv_wr_rdma_read(pair, key, address);
      break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      ibv_wr_atomic_cmp_swp(pair, atomic.rkey, atomic.remote_addr, atomic.compare_add, atomic.swap);
      break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      ibv_wr_atomic_fetch_add(pair, atomic.rkey, atomic.remote_addr, atomic.compare_add);
      break;
    case IBV_WR_BIND_MW:
      ibv_wr_bind_mw(pair, request.bind_mw.mw, request.bind_mw.rkey, &request.bind_mw.bind_info);
      break;
    case IBV_WR_LOCAL_INV:
      ibv_wr_local_inv(pair, request.invalidate_rkey);
      break;
    default:
      ibv_wr_send(pair);
  }
}

}  // namespace

ibv_qp* create_mlx5_pair(const Port& port, const IbvQp::QpInitAttrs& init_attrs,
                         const ibv_qp_init_attr& plain) {
  const auto& [dc, pipelining] = *init_attrs.mlx5;
  const Offloads& offloads = port.offloads;
  ibv_qp_init_attr_ex common{};
  common.send_cq = plain.send_cq;
  common.recv_cq = plain.recv_cq;
  common.srq = plain.srq;
  common.cap = plain.cap;
  common.qp_type = plain.qp_type;
  common.comp_mask = IBV_QP_INIT_ATTR_PD;
  common.pd = init_attrs.domain;
  mlx5dv_qp_init_attr own{};
  if (dc) {
    ask_for_dc(*dc, common, own);
  }
  if (!dc || !dc->key) {
    common.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    common.send_ops_flags = common_operations(port, dc.has_value());
    own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
    own.send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE;
    own.send_ops_flags |= offloads.max_copy != 0 ? unsigned{MLX5DV_QP_EX_WITH_MEMCPY} : 0U;
  }
  if (!dc && offloads.mkeys) {
    own.send_ops_flags |= MLX5DV_QP_EX_WITH_MKEY_CONFIGURE | MLX5DV_QP_EX_WITH_MR_LIST |
                          MLX5DV_QP_EX_WITH_MR_INTERLEAVED;
    common.cap.max_send_wr *= slots_per_configure;
    // Inline, a layout is padded to 64 bytes, and a signature and crypto take 64 more each.
    common.cap.max_inline_data =
        static_cast<std::uint32_t>(round_up(plain.cap.max_inline_data + 4, 64)) + 128 - 4;
  }
  if (pipelining && offloads.has_signatures()) {
    own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    own.create_flags = MLX5DV_QP_CREATE_SIG_PIPELINING;
  }
  return mlx5dv_create_qp(init_attrs.domain->context, &common, &own);
}

Mlx5Poster::Mlx5Poster(IbvQp& pair, std::shared_ptr<Keys> keys, bool has_streams)
    : pair_(&pair),
      keys_(std::move(keys)),
      common_(ibv_qp_to_qp_ex(pair.get())),
      extended_(mlx5dv_qp_ex_from_ibv_qp_ex(common_)),
      has_streams_(has_streams) {}

ibv_ah* Mlx5Poster::handle_for(const DcAddress& target) {
  const std::optional<PortAddress>& port = data_of(target.descriptor()).hw_port;
  if (!port) {
    throw Error(Errc::unreachable, "the DC target is in software, and this initiator on a card");
  }
  const std::pair place(port->gid, port->lid);
  if (const auto found = handles_.find(place); found != handles_.end()) {
    return found->second.get();
  }
  if (handles_.size() == max_handles) {
    handles_.clear();
  }
  ibv_ah_attr path = path_to(pair_->ibv().port(), pair_at(*port, 0, 0));
  Ah handle = own<Ah>(ibv_create_ah(keys_->domain().get(), &path),
                      "ibv_create_ah, which finds the way to the DC target");
  return (handles_[place] = std::move(handle)).get();
}

Posted Mlx5Poster::post(SendList& list, const WqeList& wqes) noexcept {
  if (list.size() == 0 || pair_->is_inherited()) {
    return {.count = 0, .error = list.size() == 0 ? 0 : EBADF};
  }
  bool built = true;
  ibv_wr_start(common_);
  try {
    const Wqe* wqe = wqes.next_to_send();
    for (const ibv_send_wr& request : list.requests()) {
      common_->wr_id = request.wr_id;
      common_->wr_flags = request.send_flags;
      if (request.opcode == IBV_WR_DRIVER1) {
        built = built && build_extended(*wqe);
      } else {
        build_plain(request, *wqe);
      }
      follows_configure_ = change_of(*wqe) != nullptr;
      wqe = wqes.after(*wqe);
    }
  } catch (const std::exception&) {
    built = false;
  }
  if (!built) {
    ibv_wr_abort(common_);
    return {.count = 0, .error = EINVAL};
  }
  Counters& counters = pair_->ibv().counters();
  Counters::add(counters.doorbells);
  const int error = ibv_wr_complete(common_);
  const Posted posted{.count = error == 0 ? list.size() : 0, .error = error};
  count_requests(counters, list.requests().first(posted.count));
  return posted;
}

void Mlx5Poster::build_plain(const ibv_send_wr& request, const Wqe& wqe) {
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  common_->wr_flags &= ~unsigned{IBV_SEND_INLINE};
  build_operation(common_, request);
  if (is_local(wqe.opcode)) {
    return;
  }
  if (wqe.details != nullptr && wqe.details->target) {
    const DcAddress& target = *wqe.details->target;
    if (has_streams_) {
      mlx5dv_wr_set_dc_addr_stream(extended_, handle_for(target), target.number(), target.key(),
                                   wqe.stream);
    } else {
      mlx5dv_wr_set_dc_addr(extended_, handle_for(target), target.number(), target.key());
    }
  }
  if (is_inline && request.num_sge != 0) {
    ibv_wr_set_inline_data(common_, bytes_at(request.sg_list->addr, 0).data(),
                           request.sg_list->length);
  } else {
    ibv_wr_set_sge_list(common_, static_cast<std::size_t>(request.num_sge), request.sg_list);
  }
}

bool Mlx5Poster::build_extended(const Wqe& wqe) {
  if (wqe.wc_opcode == Opcode::raw_wqe) {
    build_raw(wqe);
    return true;
  }
  if (wqe.opcode == Opcode::copy) {
    const LocalBuffer from = wqe.buffers().front();
    mlx5dv_wr_memcpy(extended_, wqe.remote.key, wqe.remote.address, from.key, from.address,
                     from.length);
    return true;
  }
  common_->wr_flags |= IBV_SEND_INLINE;
  return build_configure(extended_, keys_, keys_->mlx5_mkey(wqe.remote.key), *wqe.details);
}

void Mlx5Poster::build_raw(const Wqe& wqe) {
  std::vector<std::byte> raw = wqe.details->wqe;
  std::byte& flags = raw[wqe_flags_offset];
  flags |= wqe_signalled;
  // The driver fences any other request behind a change to an mkey.
  if (follows_configure_ && !wqe.options.fence) {
    flags |= wqe_small_fence;
  }
  if (wqe.details->target && raw.size() >= wqe_address_offset + wqe_address_size) {
    mlx5dv_ah handle{};
    mlx5dv_obj objects{};
    objects.ah.in = handle_for(*wqe.details->target);
    objects.ah.out = &handle;
    if (const int error = mlx5dv_init_obj(&objects, MLX5DV_OBJ_AH); error != 0) {
      throw system_error("mlx5dv_init_obj", error);
    }
    constexpr std::size_t named = wqe_path_offset - wqe_address_offset;
    std::memcpy(&raw[wqe_path_offset], reinterpret_cast<const std::byte*>(handle.av) + named,
                wqe_address_size - named);
  }
  mlx5dv_wr_raw_wqe(extended_, raw.data());
}

bool Mlx5Poster::cancel(std::uint64_t id) {
  const int count = mlx5dv_qp_cancel_posted_send_wrs(extended_, id);
  if (count < 0) {
    throw system_error("mlx5dv_qp_cancel_posted_send_wrs", -count);
  }
  return count != 0;
}

void Mlx5Poster::reset_stream(std::uint16_t id) {
  if (const int error = mlx5dv_dci_stream_id_reset(pair_->get(), id); error != 0) {
    throw system_error("mlx5dv_dci_stream_id_reset", error);
  }
}

}  // namespace verbline::detail::hw
