#include "ib/ibv_qp.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ib/mlx5/mlx5_qp.hpp"

namespace verbline::detail::ib {
namespace {

constexpr std::uint8_t hop_limit = 64;

/// The `timeout` attribute with which all attempts together last at least `total`. One attempt
/// lasts 4.096 us times 2 to the power of the attribute. Zero would mean no timeout.
std::uint8_t timeout_code(std::chrono::nanoseconds total, int retries) noexcept {
  std::uint8_t code = 1;
  while (code < 31 && (retries + 1) * (std::int64_t{4096} << code) < total.count()) {
    ++code;
  }
  return code;
}

/// The `min_rnr_timer` attribute for at least `delay`. The values 1 to 31 mean 10, 20, 30, 40, 60,
/// 80, 120 us and so on, and 0 means the longest delay.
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

/// Posts `list` to a QP or an SRQ with `post`, which is `ibv_post_send` or a function like it.
template <auto post, class Queue, class Request>
PostResult post_list(const Owned<Queue>& queue, WrList<Request>& list,
                     Counters::Count& doorbells) noexcept {
  if (is_inherited(queue)) [[unlikely]] {
    return {.count = 0, .error = EBADF};
  }
  if (list.size() == 0) {
    return {};
  }
  Request* first = list.requests().data();
  Request* refused = nullptr;
  Counters::add(doorbells);
  const int error = post(queue.get(), first, &refused);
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
  const bool needs_gid = is_roce || port.needs_grh;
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

IbvSrq::IbvSrq(const Pd& pd, const CompletionDemux& demux, std::uint32_t max_wr,
               std::uint32_t max_sge)
    : ibv_(&pd.ibv()) {
  if (pd.port().max_srq_wr == 0) {
    throw make_error(Errc::unsupported, "{} has no shared receive queues", pd.port().device);
  }
  // `AsyncEventReader` finds the demultiplexer by the context.
  ibv_srq_init_attr attrs{.srq_context = demux.channel(),
                          .attr = {.max_wr = max_wr, .max_sge = max_sge, .srq_limit = 0}};
  srq_ = own(libibverbs().create_srq(pd.get(), &attrs), "ibv_create_srq");
}

PostResult IbvSrq::post(ReceiveList& list) noexcept {
  return post_list<ibv_post_srq_recv>(srq_, list, ibv_->counters().receive_doorbells);
}

IbvQp::IbvQp(const Pd& pd, const QpInitAttrs& init_attrs)
    : ibv_(&pd.ibv()),
      remote_access_(init_attrs.remote_access),
      is_dci_(init_attrs.mlx5 && init_attrs.mlx5->type == Mlx5QpAttrs::Type::dci) {
  ibv_qp_init_attr attrs{};
  attrs.send_cq = init_attrs.send_cq;
  attrs.recv_cq = init_attrs.recv_cq;
  attrs.srq = init_attrs.srq;
  const bool has_srq = init_attrs.srq != nullptr;
  attrs.cap = {.max_send_wr = init_attrs.max_send_wr,
               .max_recv_wr = has_srq ? 0 : init_attrs.max_recv_wr,
               .max_send_sge = init_attrs.max_sge,
               .max_recv_sge = has_srq ? 0 : init_attrs.max_sge,
               .max_inline_data = init_attrs.max_inline};
  attrs.qp_type = IBV_QPT_RC;
  // Some drivers refuse attributes without setting errno.
  errno = EINVAL;
  qp_ = init_attrs.mlx5 ? create_mlx5_qp(pd, attrs, *init_attrs.mlx5)
                        : own(libibverbs().create_qp(pd.get(), &attrs), "ibv_create_qp");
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

void IbvQp::modify(QpTransition transition, const char* doing) {
  if (is_inherited()) {
    throw make_error(Errc::invalid_argument, "the queue pair is the parent process's");
  }
  if (const int error = libibverbs().modify_qp(get(), &transition.attrs, transition.mask)) {
    throw system_error(doing, error);
  }
}

void IbvQp::move_to(ibv_qp_state state) noexcept {
  ibv_qp_attr attrs{};
  attrs.qp_state = state;
  // ERR and RESET can be reached from every state. So this fails only if the device has failed, and
  // such a device accesses no memory either.
  if (!is_inherited()) {
    libibverbs().modify_qp(get(), &attrs, IBV_QP_STATE);
  }
}

void IbvQp::initialise(std::uint16_t pkey_index) {
  QpTransition to_init{.mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                               (is_dci_ ? 0 : IBV_QP_ACCESS_FLAGS)};
  to_init.attrs.qp_state = IBV_QPS_INIT;
  to_init.attrs.pkey_index = pkey_index;
  to_init.attrs.port_num = ibv_->port().number;
  to_init.attrs.qp_access_flags = remote_access_;
  modify(to_init, "ibv_modify_qp to INIT");
}

void IbvQp::connect(const QueuePairParameters& peer, std::uint32_t psn,
                    const RetryAttrs& retry_attrs) {
  const Port& port = ibv_->port();
  if (peer.mtu != 0 && (peer.mtu < 256 || peer.mtu > 4096 || !std::has_single_bit(peer.mtu))) {
    throw make_error(Errc::invalid_argument,
                     "the peer's MTU is {}, and none of 256, 512, 1024, 2048 and 4096", peer.mtu);
  }
  const std::uint32_t mtu = peer.mtu != 0 ? std::min<std::uint32_t>(peer.mtu, port.mtu) : port.mtu;
  QpTransition to_rtr{.mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN};
  to_rtr.attrs.ah_attr = path_to(port, peer);
  to_rtr.attrs.path_mtu = mtu_code(mtu);
  to_rtr.attrs.dest_qp_num = peer.number;
  to_rtr.attrs.rq_psn = peer.psn;
  QpTransition to_rts{.mask = IBV_QP_SQ_PSN};
  to_rts.attrs.sq_psn = psn;
  to_rts.attrs.max_rd_atomic =
      static_cast<std::uint8_t>(std::min(std::max(peer.read_depth, 1U), port.read_depth));
  connect(to_rtr, to_rts, retry_attrs);
}

void IbvQp::connect(QpTransition to_rtr, QpTransition to_rts, const RetryAttrs& retry_attrs) {
  to_rtr.mask |= IBV_QP_STATE | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  to_rtr.attrs.qp_state = IBV_QPS_RTR;
  to_rtr.attrs.max_dest_rd_atomic = static_cast<std::uint8_t>(ibv_->port().read_depth);
  to_rtr.attrs.min_rnr_timer = rnr_timer_code(retry_attrs.rnr_delay);
  modify(to_rtr, "ibv_modify_qp to RTR, which finds the way to the peer");
  move_to_rts(to_rts, retry_attrs);
}

void IbvQp::start_dc(const RetryAttrs& retry_attrs) {
  const Port& port = ibv_->port();
  // DC has no fixed peer, so the address vector only selects the local port and GID.
  QpTransition to_rtr{.mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                              (is_dci_ ? 0 : IBV_QP_MIN_RNR_TIMER)};
  to_rtr.attrs.qp_state = IBV_QPS_RTR;
  to_rtr.attrs.ah_attr = path_to(port, parameters(0));
  to_rtr.attrs.path_mtu = mtu_code(port.mtu);
  to_rtr.attrs.min_rnr_timer = rnr_timer_code(retry_attrs.rnr_delay);
  modify(to_rtr, "ibv_modify_qp to RTR");
  if (is_dci_) {
    QpTransition to_rts{.mask = IBV_QP_SQ_PSN};
    to_rts.attrs.max_rd_atomic = UINT8_MAX;
    move_to_rts(to_rts, retry_attrs);
  }
}

void IbvQp::resume() {
  QpTransition to_rts{.mask = IBV_QP_STATE | IBV_QP_CUR_STATE};
  to_rts.attrs.qp_state = IBV_QPS_RTS;
  to_rts.attrs.cur_qp_state = IBV_QPS_SQD;
  modify(to_rts, "ibv_modify_qp from SQD to RTS");
}

void IbvQp::move_to_rts(QpTransition to_rts, const RetryAttrs& retry_attrs) {
  const auto read_depth = static_cast<std::uint8_t>(ibv_->port().read_depth);
  to_rts.mask |=
      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  to_rts.attrs.qp_state = IBV_QPS_RTS;
  // Soft-RoCE treats a retry count of 7 as unlimited.
  const std::uint8_t retries =
      ibv_->port().is_soft_roce() && !retry_attrs.endless_on_soft_roce ? 6 : 7;
  to_rts.attrs.timeout = timeout_code(retry_attrs.retry_timeout, retries);
  to_rts.attrs.retry_cnt = retries;
  to_rts.attrs.rnr_retry = retry_attrs.rnr_retries;
  to_rts.attrs.max_rd_atomic = std::min(to_rts.attrs.max_rd_atomic, read_depth);
  modify(to_rts, "ibv_modify_qp to RTS");
}

bool IbvQp::is_in_error() const noexcept {
  ibv_qp_attr attrs{};
  ibv_qp_init_attr init_attrs{};
  return !is_inherited() && (libibverbs().query_qp(get(), &attrs, IBV_QP_STATE, &init_attrs) != 0 ||
                             attrs.qp_state == IBV_QPS_ERR);
}

PostResult IbvQp::post(SendList& list) noexcept {
  Counters& counters = ibv_->counters();
  const PostResult posted = post_list<ibv_post_send>(qp_, list, counters.doorbells);
  count_requests(counters, list.requests().first(posted.count));
  return posted;
}

PostResult IbvQp::post(ReceiveList& list) noexcept {
  return post_list<ibv_post_recv>(qp_, list, ibv_->counters().receive_doorbells);
}

bool IbvQp::post_empty_write(std::uint64_t id) noexcept {
  SendList list;
  ibv_send_wr& request = list.add(id, {});
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  return post(list).error == 0;
}

}  // namespace verbline::detail::ib
