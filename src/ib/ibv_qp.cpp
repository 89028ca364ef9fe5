#include "ib/ibv_qp.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "qp/hw/mlx5_qp.hpp"
#include "util/errors.hpp"

namespace verbline::detail::ib {
namespace {

constexpr std::uint8_t hop_limit = 64;

/// A try lasts 4.096 us times 2 to the power of the code. Zero would mean for ever.
std::uint8_t timeout_code(std::chrono::nanoseconds total, int retries) noexcept {
  std::uint8_t code = 1;
  while (code < 31 && (retries + 1) * (std::int64_t{4096} << code) < total.count()) {
    ++code;
  }
  return code;
}

/// The codes 1 to 31 stand for 10, 20, 30, 40, 60, 80, 120 us and so on, and 0 for the longest.
std::uint8_t rnr_timer_code(std::chrono::microseconds delay) noexcept {
  for (unsigned code = 1; code <= 31; ++code) {
    const std::int64_t span = code == 1 ? 10 : (code % 2 == 0 ? 10L : 15L) << (code / 2);
    if (span >= delay.count()) {
      return static_cast<std::uint8_t>(code);
    }
  }
  return 0;
}

ibv_mtu mtu_code(std::uint32_t bytes) noexcept {
  return static_cast<ibv_mtu>(std::countr_zero(bytes / 128));
}

template <class Request, class Post>
Posted post_list(RequestList<Request>& list, Counters::Count& doorbells,
                 const Post& post) noexcept {
  if (list.size() == 0) {
    return {};
  }
  Request* first = list.requests().data();
  Request* refused = nullptr;
  Counters::add(doorbells);
  const int error = post(first, &refused);
  if (error == 0) {
    return {.count = list.size(), .error = 0};
  }
  return {.count = refused != nullptr ? static_cast<std::size_t>(refused - first) : 0,
          .error = error};
}

}  // namespace

ibv_ah_attr path_to(const Port& port, const QueuePairParameters& peer) {
  constexpr std::size_t subnet_prefix = 8;
  const bool has_gid = peer.gid != decltype(peer.gid){};
  const bool is_roce = port.gid.kind != Gid::Kind::infiniband;
  const bool needs_gid = is_roce || port.needs_route_header;
  if ((needs_gid && !has_gid) || (!is_roce && peer.lid == 0)) {
    throw make_error(Errc::invalid_argument, "on {} the peer's {} must not be zero", port.name(),
                     needs_gid && !has_gid ? "GID" : "LID");
  }
  ibv_ah_attr path{};
  path.dlid = peer.lid;
  path.sl = port.service_level;
  path.port_num = port.number;
  if (needs_gid ||
      (has_gid && std::memcmp(peer.gid.data(), port.gid.value.data(), subnet_prefix) != 0)) {
    path.is_global = 1;
    std::memcpy(&path.grh.dgid, peer.gid.data(), peer.gid.size());
    path.grh.sgid_index = static_cast<std::uint8_t>(port.gid.index);
    path.grh.hop_limit = hop_limit;
    path.grh.traffic_class = port.traffic_class;
  }
  return path;
}

void count_requests(Counters& counters, std::span<const ibv_send_wr> requests) noexcept {
  if (!requests.empty()) {
    const auto inlined = std::ranges::count_if(requests, [](const ibv_send_wr& request) {
      return (request.send_flags & IBV_SEND_INLINE) != 0;
    });
    Counters::add(counters.requests, requests.size());
    Counters::add(counters.inline_requests, static_cast<std::uint64_t>(inlined));
  }
}

Posted post(const IbvContext& ibv, ibv_srq* queue, ReceiveList& list) noexcept {
  return post_list(list, ibv.counters().receive_doorbells,
                   [&](ibv_recv_wr* first, ibv_recv_wr** refused) {
                     return ibv_post_srq_recv(queue, first, refused);
                   });
}

IbvQp::IbvQp(const IbvContext& ibv, const QpInitAttrs& init_attrs)
    : ibv_(&ibv),
      remote_access_(init_attrs.remote_access),
      is_initiator_(init_attrs.mlx5 && init_attrs.mlx5->dc && !init_attrs.mlx5->dc->key) {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = init_attrs.send_completions;
  wanted.recv_cq = init_attrs.receive_completions;
  wanted.srq = init_attrs.shared_receives;
  const bool shares = init_attrs.shared_receives != nullptr;
  wanted.cap = {.max_send_wr = init_attrs.sends,
                .max_recv_wr = shares ? 0 : init_attrs.receives,
                .max_send_sge = init_attrs.buffers,
                .max_recv_sge = shares ? 0 : init_attrs.buffers,
                .max_inline_data = init_attrs.max_inline};
  wanted.qp_type = IBV_QPT_RC;
  // Some drivers refuse a shape without saying why.
  errno = EINVAL;
  pair_ = init_attrs.mlx5
              ? own<decltype(pair_)>(
                    hw::create_mlx5_pair(ibv.port(), init_attrs, wanted),
                    "mlx5dv_create_qp, which may need a smaller max_inline or max_buffers")
              : own<decltype(pair_)>(ibv_create_qp(init_attrs.domain, &wanted), "ibv_create_qp");
  initialise();
}

QueuePairParameters IbvQp::parameters(std::uint32_t psn) const noexcept {
  const Port& port = ibv_->port();
  return {.gid = port.gid.value,
          .lid = port.lid,
          .mtu = static_cast<std::uint16_t>(port.mtu),
          .number = number(),
          .psn = psn,
          .read_depth = port.read_depth};
}

void IbvQp::modify(Step step, const char* doing) {
  if (is_inherited()) {
    throw make_error(Errc::invalid_argument, "the queue pair is the parent process's");
  }
  if (const int error = ibv_modify_qp(pair_.get(), &step.attributes, step.mask); error != 0) {
    throw system_error(doing, error);
  }
}

void IbvQp::move_to(ibv_qp_state state) noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  // Every state leads to these two. It fails only if the device has, and then moves nothing.
  if (!is_inherited()) {
    ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE);
  }
}

void IbvQp::initialise(std::uint16_t partition_index) {
  Step step{.mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                    (is_initiator_ ? 0 : IBV_QP_ACCESS_FLAGS)};
  step.attributes.qp_state = IBV_QPS_INIT;
  step.attributes.pkey_index = partition_index;
  step.attributes.port_num = ibv_->port().number;
  step.attributes.qp_access_flags = remote_access_;
  modify(step, "ibv_modify_qp to INIT");
}

void IbvQp::connect(const QueuePairParameters& peer, std::uint32_t psn,
                    const RetryAttrs& retry_attrs) {
  const Port& port = ibv_->port();
  if (peer.mtu != 0 && (peer.mtu < 256 || peer.mtu > 4096 || !std::has_single_bit(peer.mtu))) {
    throw make_error(Errc::invalid_argument,
                     "the peer's MTU is {}, and none of 256, 512, 1024, 2048 and 4096", peer.mtu);
  }
  const std::uint32_t mtu = peer.mtu != 0 ? std::min<std::uint32_t>(peer.mtu, port.mtu) : port.mtu;
  Step to_receive{.mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN};
  to_receive.attributes.ah_attr = path_to(port, peer);
  to_receive.attributes.path_mtu = mtu_code(mtu);
  to_receive.attributes.dest_qp_num = peer.number;
  to_receive.attributes.rq_psn = peer.psn;
  Step to_send{.mask = IBV_QP_SQ_PSN};
  to_send.attributes.sq_psn = psn;
  to_send.attributes.max_rd_atomic =
      static_cast<std::uint8_t>(std::min(std::max(peer.read_depth, 1U), port.read_depth));
  connect(to_receive, to_send, retry_attrs);
}

void IbvQp::connect(Step to_receive, Step to_send, const RetryAttrs& retry_attrs) {
  const auto read_depth = static_cast<std::uint8_t>(ibv_->port().read_depth);
  to_receive.mask |= IBV_QP_STATE | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  to_receive.attributes.qp_state = IBV_QPS_RTR;
  to_receive.attributes.max_dest_rd_atomic = read_depth;
  to_receive.attributes.min_rnr_timer = rnr_timer_code(retry_attrs.rnr_delay);
  modify(to_receive, "ibv_modify_qp to RTR, which finds the way to the peer");
  begin_to_send(to_send, retry_attrs);
}

void IbvQp::start_dc(const RetryAttrs& retry_attrs) {
  const Port& port = ibv_->port();
  // The path gives only this side's port and GID.
  Step to_receive{.mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                          (is_initiator_ ? 0 : IBV_QP_MIN_RNR_TIMER)};
  to_receive.attributes.qp_state = IBV_QPS_RTR;
  to_receive.attributes.ah_attr = path_to(port, parameters(0));
  to_receive.attributes.path_mtu = mtu_code(port.mtu);
  to_receive.attributes.min_rnr_timer = rnr_timer_code(retry_attrs.rnr_delay);
  modify(to_receive, "ibv_modify_qp to RTR");
  if (is_initiator_) {
    Step to_send{.mask = IBV_QP_SQ_PSN};
    to_send.attributes.max_rd_atomic = UINT8_MAX;
    begin_to_send(to_send, retry_attrs);
  }
}

void IbvQp::resume() {
  Step step{.mask = IBV_QP_STATE | IBV_QP_CUR_STATE};
  step.attributes.qp_state = IBV_QPS_RTS;
  step.attributes.cur_qp_state = IBV_QPS_SQD;
  modify(step, "ibv_modify_qp from SQD to RTS");
}

void IbvQp::begin_to_send(Step to_send, const RetryAttrs& retry_attrs) {
  const auto read_depth = static_cast<std::uint8_t>(ibv_->port().read_depth);
  to_send.mask |=
      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  to_send.attributes.qp_state = IBV_QPS_RTS;
  // Soft-RoCE takes 7 to mean for ever.
  const std::uint8_t retries =
      ibv_->port().is_soft_roce && !retry_attrs.endless_on_soft_roce ? 6 : 7;
  to_send.attributes.timeout = timeout_code(retry_attrs.retry_timeout, retries);
  to_send.attributes.retry_cnt = retries;
  to_send.attributes.rnr_retry = retry_attrs.rnr_retries;
  to_send.attributes.max_rd_atomic = std::min(to_send.attributes.max_rd_atomic, read_depth);
  modify(to_send, "ibv_modify_qp to RTS");
}

bool IbvQp::is_in_error() const noexcept {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init_attrs{};
  return !is_inherited() &&
         (ibv_query_qp(pair_.get(), &attributes, IBV_QP_STATE, &init_attrs) != 0 ||
          attributes.qp_state == IBV_QPS_ERR);
}

Posted IbvQp::post(SendList& list) noexcept {
  if (is_inherited()) [[unlikely]] {
    return {.count = 0, .error = EBADF};
  }
  Counters& counters = ibv_->counters();
  const Posted posted =
      post_list(list, counters.doorbells, [&](ibv_send_wr* first, ibv_send_wr** refused) {
        return ibv_post_send(pair_.get(), first, refused);
      });
  count_requests(counters, list.requests().first(posted.count));
  return posted;
}

Posted IbvQp::post(ReceiveList& list) noexcept {
  if (is_inherited()) [[unlikely]] {
    return {.count = 0, .error = EBADF};
  }
  return post_list(list, ibv_->counters().receive_doorbells,
                   [&](ibv_recv_wr* first, ibv_recv_wr** refused) {
                     return ibv_post_recv(pair_.get(), first, refused);
                   });
}

bool IbvQp::post_empty_write(std::uint64_t id) noexcept {
  SendList list;
  ibv_send_wr& request = list.add(id, {});
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  return post(list).error == 0;
}

}  // namespace verbline::detail::ib
