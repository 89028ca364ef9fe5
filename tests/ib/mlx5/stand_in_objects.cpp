#include <algorithm>
#include <cerrno>
#include <utility>

#include "ib/mlx5/stand_in.hpp"

// The stand-in's queue pairs, mkeys and DEKs.

struct mlx5dv_dek {};

namespace verbline::test::mlx5 {
namespace {

bool is_devx(ibv_context* context) { return static_cast<DeviceContext*>(context)->is_devx; }

std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

/// Whether `mask` has exactly the attributes that the kernel requires for this transition.
bool is_valid_transition(const Qp& qp, ibv_qp_state to, int mask) {
  const ibv_qp_state from = qp.qp_base.state;
  const bool is_target = qp.is(MLX5DV_DCTYPE_DCT);
  const bool is_initiator = qp.is(MLX5DV_DCTYPE_DCI);
  mask &= ~IBV_QP_STATE;
  switch (to) {
    case IBV_QPS_INIT:
      return from == IBV_QPS_RESET &&
             mask == (IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_initiator ? 0 : IBV_QP_ACCESS_FLAGS));
    case IBV_QPS_RTR:
      return from == IBV_QPS_INIT &&
             mask == (IBV_QP_AV | IBV_QP_PATH_MTU | (is_initiator ? 0 : IBV_QP_MIN_RNR_TIMER) |
                      (is_initiator || is_target
                           ? 0
                           : IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC));
    case IBV_QPS_RTS:
      return from == IBV_QPS_SQD
                 ? (mask & ~IBV_QP_CUR_STATE) == 0
                 : from == IBV_QPS_RTR && !is_target &&
                       mask == (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
    default:
      return !is_target && mask == 0;
  }
}

bool has_valid_attrs(const ibv_qp_init_attr_ex& common, const mlx5dv_qp_init_attr& own) {
  const bool is_dc = (own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC) != 0;
  const mlx5dv_dci_streams& streams = own.dc_init_attr.dci_streams;
  const mlx5dv_dci_streams_caps& most = Card::present().facts.dci_streams_caps;
  constexpr std::uint64_t of_initiators = MLX5DV_QP_EX_WITH_RAW_WQE | MLX5DV_QP_EX_WITH_MEMCPY;
  const auto demand = Card::demand;
  return demand(is_dc == (common.qp_type == IBV_QPT_DRIVER), "DC has the type DRIVER") &&
         demand(!is_dc || (own.send_ops_flags & ~of_initiators) == 0, "a DCI configures no mkey") &&
         demand(own.dc_init_attr.dc_type != MLX5DV_DCTYPE_DCT ||
                    (common.srq != nullptr && common.send_ops_flags == 0),
                "a DCT has a shared receive queue, and sends nothing") &&
         demand((own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS) == 0 ||
                    (streams.log_num_concurent <= most.max_log_num_concurent &&
                     streams.log_num_errored <= most.max_log_num_errored),
                "streams keep to the device's limits") &&
         demand((own.send_ops_flags & MLX5DV_QP_EX_WITH_MEMCPY) == 0 ||
                    Card::present().facts.max_wr_memcpy_length != 0,
                "memcpy is asked only of a device that has it") &&
         demand((own.create_flags & MLX5DV_QP_CREATE_SIG_PIPELINING) == 0 ||
                    is_devx(common.pd->context),
                "pipelining needs a DEVX context");
}

}  // namespace

ibv_qp* make_qp(const ibv_qp_init_attr_ex& common, const mlx5dv_qp_init_attr& own) {
  Card& card = Card::present();
  // A WQE has up to 1024 bytes, of which the header of an mkey configuration takes 192.
  const std::uint32_t head =
      (own.send_ops_flags & MLX5DV_QP_EX_WITH_MKEY_CONFIGURE) != 0 ? 192 : 96;
  if (!has_valid_attrs(common, own) || common.cap.max_send_wr > 32'768 ||
      head + std::max(common.cap.max_inline_data + 4, 16 * common.cap.max_send_sge) > 1024) {
    return refuse(EINVAL);
  }
  if (common.qp_type == IBV_QPT_DRIVER && !card.has_dc) {
    return refuse(EOPNOTSUPP);
  }
  auto* qp = create<Qp>();
  qp->common = common;
  qp->own = own;
  qp->qp_base.context = common.pd->context;
  // A DCT gets its number only in the transition to RTR.
  qp->qp_base.handle = ++card.last_number;
  qp->qp_base.qp_num = qp->is(MLX5DV_DCTYPE_DCT) ? 0 : qp->qp_base.handle;
  qp->add_builders();
  card.pairs[qp->qp_base.handle] = qp;
  return &qp->qp_base;
}

void Qp::run() {
  Card& card = Card::present();
  for (; !posted.empty() && qp_base.state != IBV_QPS_SQD; posted.pop_front()) {
    const Request& request = posted.front();
    ibv_wc completion{};
    if (qp_base.state == IBV_QPS_ERR || streams_in_error.contains(request.stream)) {
      completion.status = IBV_WC_WR_FLUSH_ERR;
    } else if ((request.flags & IBV_SEND_FENCE) != 0 && own.create_flags != 0 &&
               std::exchange(card.meets_signature_error, false)) {
      qp_base.state = IBV_QPS_SQD;
      static_cast<DeviceContext*>(qp_base.context)
          ->events.push({.element = {.qp = &qp_base}, .event_type = IBV_EVENT_SQ_DRAINED});
      return;
    } else if (!request.is_cancelled) {
      card.requests.push_back(request);
      completion.status = card.outcome ? card.outcome(request) : IBV_WC_SUCCESS;
    }
    if (completion.status != IBV_WC_SUCCESS) {
      streams_in_error.insert(request.stream);
      const bool has_streams = (own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS) != 0;
      if (!has_streams ||
          streams_in_error.size() >> own.dc_init_attr.dci_streams.log_num_errored != 0) {
        qp_base.state = IBV_QPS_ERR;
      }
    }
    completion.wr_id = request.id;
    completion.qp_num = qp_base.qp_num;
    if (completion.status != IBV_WC_SUCCESS || (request.flags & IBV_SEND_SIGNALED) != 0) {
      complete(common.send_cq, completion);
    }
  }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* init_attrs) {
  ibv_qp_init_attr_ex common{};
  common.pd = domain;
  common.cap = init_attrs->cap;
  common.qp_type = init_attrs->qp_type;
  return make_qp(common, {});
}

ibv_qp* mlx5dv_create_qp(ibv_context* /*context*/, ibv_qp_init_attr_ex* common,
                         mlx5dv_qp_init_attr* own) {
  return make_qp(*common, *own);
}

int ibv_destroy_qp(ibv_qp* qp) {
  Card::present().pairs.erase(qp->handle);
  return destroy<Qp>(&Qp::of(qp));
}

int ibv_modify_qp(ibv_qp* base, ibv_qp_attr* attributes, int mask) {
  Qp& qp = Qp::of(base);
  if (!Card::demand(is_valid_transition(qp, attributes->qp_state, mask),
                    "a step has its attributes")) {
    return EINVAL;
  }
  base->state = attributes->qp_state;
  if (base->state == IBV_QPS_RESET) {
    qp.posted.clear();
    qp.streams_in_error.clear();
  } else if (base->state == IBV_QPS_RTR) {
    base->qp_num = base->handle;
  }
  qp.run();
  return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/,
                 ibv_qp_init_attr* /*init_attrs*/) {
  attributes->qp_state = qp->state;
  return 0;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  Card::demand((Qp::of(qp).common.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0,
               "only a queue pair with send operations is extended");
  return &Qp::of(qp);
}
mlx5dv_qp_ex* mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex* qp) { return static_cast<Qp*>(qp); }

int mlx5dv_qp_cancel_posted_send_wrs(mlx5dv_qp_ex* extended, std::uint64_t id) {
  auto& qp = *static_cast<Qp*>(extended);
  if (!Card::demand(qp.qp_base.state == IBV_QPS_SQD, "requests are cancelled in SQD")) {
    return -EINVAL;
  }
  int count = 0;
  for (Request& request : qp.posted) {
    request.is_cancelled |= request.id == id;
    count += request.id == id ? 1 : 0;
  }
  return count;
}

int mlx5dv_dci_stream_id_reset(ibv_qp* qp, std::uint16_t stream) {
  return Card::demand(is_devx(qp->context), "streams are reset in a DEVX context") &&
                 Card::demand(Qp::of(qp).streams_in_error.erase(stream) == 1,
                              "only a stream in error is reset")
             ? 0
             : EINVAL;
}

bool mlx5dv_is_supported(ibv_device* /*device*/) { return true; }

ibv_context* mlx5dv_open_device(ibv_device* /*device*/, mlx5dv_context_attr* how) {
  const bool devx = (how->flags & MLX5DV_CONTEXT_FLAGS_DEVX) != 0;
  return devx && !Card::present().allows_devx ? refuse(EPERM) : open_card(devx);
}

int mlx5dv_query_device(ibv_context* /*context*/, mlx5dv_context* facts) {
  const mlx5dv_context& all = Card::present().facts;
  const auto give = [&]<class T>(std::uint64_t bit, T mlx5dv_context::* field) {
    facts->*field = (facts->comp_mask & bit) != 0 ? all.*field : T{};
  };
  give(MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD, &mlx5dv_context::sig_caps);
  give(MLX5DV_CONTEXT_MASK_DCI_STREAMS, &mlx5dv_context::dci_streams_caps);
  give(MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH, &mlx5dv_context::max_wr_memcpy_length);
  give(MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD, &mlx5dv_context::crypto_caps);
  return 0;
}

int mlx5dv_init_obj(mlx5dv_obj* objects, std::uint64_t kinds) {
  Card::demand(kinds == MLX5DV_OBJ_AH, "the stand-in shows only address handles");
  objects->ah.out->av = &static_cast<AddressHandle*>(objects->ah.in)->vector;
  return 0;
}

mlx5dv_mkey* mlx5dv_create_mkey(mlx5dv_mkey_init_attr* wanted) {
  if (!Card::demand(is_devx(wanted->pd->context), "an mkey needs a DEVX context") ||
      !Card::demand((wanted->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT) != 0,
                    "an mkey is indirect")) {
    return refuse(EOPNOTSUPP);
  }
  wanted->max_entries = static_cast<std::uint16_t>((wanted->max_entries + 3) / 4 * 4);
  auto* mkey = create<DvMkey>();
  mkey->lkey = mkey->rkey = ++Card::present().last_number << 8U;
  mkey->made = *wanted;
  return Card::present().mkeys[mkey->lkey] = mkey;
}

int mlx5dv_destroy_mkey(mlx5dv_mkey* mkey) {
  Card::present().mkeys.erase(mkey->lkey);
  return destroy<DvMkey>(mkey);
}

int _mlx5dv_mkey_check(mlx5dv_mkey* mkey, mlx5dv_mkey_err* error, std::size_t /*size*/) {
  auto& key = *static_cast<DvMkey*>(mkey);
  *error = std::exchange(key.error, {});
  return Card::demand((key.made.create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE) != 0,
                      "only an mkey for signatures is checked")
             ? 0
             : EINVAL;
}

mlx5dv_dek* mlx5dv_dek_create(ibv_context* context, mlx5dv_dek_init_attr* wanted) {
  const bool is_plaintext = (wanted->comp_mask & MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN) != 0 &&
                            wanted->crypto_login == nullptr;
  if (!Card::demand(is_devx(context) && wanted->pd->context == context,
                    "a DEK needs its domain's DEVX context") ||
      !Card::demand(is_plaintext && Card::present().facts.crypto_caps.wrapped_import_method == 0,
                    "without a login a DEK is plaintext, on a card that takes such")) {
    return refuse(EINVAL);
  }
  auto* dek = create<mlx5dv_dek>();
  Card::present().deks[dek] = *wanted;
  return dek;
}

int mlx5dv_dek_destroy(mlx5dv_dek* dek) {
  Card::present().deks.erase(dek);
  return destroy<mlx5dv_dek>(dek);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace verbline::test::mlx5
