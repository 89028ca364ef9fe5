#include "qp/hw/mlx5_poster.hpp"

#include <algorithm>
#include <vector>

#include "ib/mlx5/mlx5_mkey.hpp"
#include "qp/raw_wqe.hpp"
#include "qp/wqe_details.hpp"

namespace verbline::detail::hw {

ibv_ah* Mlx5Poster::handle_for(const DcAddress& target) {
  const std::optional<PortAddress>& port = data_of(target.descriptor()).hw_port;
  if (!port) {
    throw Error(Errc::unreachable, "the DC target is in software, and this initiator on a card");
  }
  return handles_.find_or_create({.gid = port->gid, .lid = port->lid});
}

ib::PostResult Mlx5Poster::post(ib::SendList& list, const WqeList& wqes) noexcept {
  if (list.size() == 0 || qp_.is_inherited()) {
    return {.count = 0, .error = list.size() == 0 ? 0 : EBADF};
  }
  bool built = true;
  qp_.start();
  try {
    const Wqe* wqe = wqes.next_to_send();
    for (const ibv_send_wr& request : list.requests()) {
      built = built && build(request, *wqe);
      follows_configure_ = change_of(*wqe) != nullptr;
      wqe = wqes.after(*wqe);
    }
  } catch (const std::exception&) {
    built = false;
  }
  if (!built) {
    qp_.abort();
    return {.count = 0, .error = EINVAL};
  }
  return qp_.complete(list);
}

bool Mlx5Poster::build(const ibv_send_wr& request, const Wqe& wqe) {
  const bool is_offload = request.opcode == IBV_WR_DRIVER1;
  if (is_offload && wqe.wc_opcode != Opcode::raw_wqe && wqe.opcode != Opcode::copy) {
    qp_.begin_wqe(request.wr_id, request.send_flags | IBV_SEND_INLINE);
    return ib::build_configure(qp_.dv(), keys_->shared_pd(), keys_->native_mkey(wqe.remote.key),
                               *wqe.details->change, wqe.details->is_from_map_call);
  }
  qp_.begin_wqe(request.wr_id, request.send_flags);
  if (!is_offload) {
    build_standard(request, wqe);
  } else if (wqe.wc_opcode == Opcode::raw_wqe) {
    build_raw(wqe);
  } else {
    qp_.build_memcpy(wqe.remote, wqe.buffers().front());
  }
  return true;
}

void Mlx5Poster::build_standard(const ibv_send_wr& request, const Wqe& wqe) {
  if (wqe.details == nullptr || !wqe.details->target || is_local(wqe.opcode)) {
    qp_.build_standard(request, nullptr);
    return;
  }
  const DcAddress& target = *wqe.details->target;
  const ib::DcDestination destination{
      .ah = handle_for(target),
      .dct_number = target.number(),
      .access_key = target.key(),
      .stream = has_streams_ ? std::optional(wqe.stream) : std::nullopt};
  qp_.build_standard(request, &destination);
}

void Mlx5Poster::build_raw(const Wqe& wqe) {
  std::vector<std::byte> raw = wqe.details->wqe;
  std::byte& flags = raw[wqe_flags_offset];
  flags |= wqe_signalled;
  // The driver fences the WQE after an mkey configuration, unless that WQE is a raw one.
  if (follows_configure_ && !wqe.options.fence) {
    flags |= wqe_small_fence;
  }
  if (wqe.details->target && raw.size() >= wqe_address_offset + wqe_address_size) {
    // The program has written the DC key and the target's number, and the path is filled in here.
    constexpr std::size_t path_offset = wqe_path_offset - wqe_address_offset;
    const Bytes vector = ib::address_vector_of(handle_for(*wqe.details->target));
    std::ranges::copy(vector.subspan(path_offset, wqe_address_size - path_offset),
                      &raw[wqe_path_offset]);
  }
  qp_.build_raw(raw);
}

}  // namespace verbline::detail::hw
