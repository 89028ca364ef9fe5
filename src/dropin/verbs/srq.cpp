#include <algorithm>

#include "dropin/verbs/functions.hpp"

// Shared receive queues.

namespace verbline::detail::dropin {
namespace {

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  check_ring_memory("MLX_SRQ_ALLOC_TYPE");
  check_at_most("max_wr", wanted->attr.max_wr, limit::queue_depth);
  check_at_most("max_sge", wanted->attr.max_sge, max_sge);
  auto* srq = new VerbsSrq(pd_of(pd), *wanted);
  wanted->attr.max_wr = srq->attributes.max_wr;
  wanted->attr.max_sge = srq->attributes.max_sge;
  return srq;
}

void modify_srq(ibv_srq* handle, ibv_srq_attr* attributes, int mask) {
  const VerbsSrq& srq = usable(cast(handle));
  if ((mask & ~IBV_SRQ_LIMIT) != 0) {
    refuse(EINVAL, "only the limit can be changed, since the device lacks IBV_DEVICE_SRQ_RESIZE");
  }
  if (mask != 0) {
    srq.queue.ref()->set_limit(attributes->srq_limit);
  }
}

void query_srq(ibv_srq* handle, ibv_srq_attr* attributes) {
  const VerbsSrq& srq = usable(cast(handle));
  *attributes = srq.attributes;
  attributes->srq_limit = static_cast<std::uint32_t>(srq.queue.ref()->limit());
}

void destroy_srq(ibv_srq* srq) { destroy(cast(srq)); }

}  // namespace

VerbsSrq::VerbsSrq(VerbsPd& its_pd, const ibv_srq_init_attr& wanted)
    : ibv_srq{},
      EventSource(*its_pd.owner),
      domain(&its_pd),
      attributes{std::bit_ceil(wanted.attr.max_wr), std::max(wanted.attr.max_sge, 1U), 0},
      queue(Ref<RecvQueue>(make_ref<SoftRecvQueue>(Runtime::get().device(), its_pd.keys(),
                                                   attributes.max_wr, attributes.max_sge, true))) {
  context = its_pd.context;
  srq_context = wanted.srq_context;
  pd = &its_pd;
  handle = queue.ref()->number();
  listen_to(handle);
}

void VerbsSrq::on_event(AsyncEvent::Kind /*kind*/) {
  report(IBV_EVENT_SRQ_LIMIT_REACHED, {.srq = this});
}

void add_srq_functions(CoreApi& api) noexcept {
  api.ibv_create_srq = entry<"ibv_create_srq", create_srq>;
  api.ibv_modify_srq = entry<"ibv_modify_srq", modify_srq>;
  api.ibv_query_srq = entry<"ibv_query_srq", query_srq>;
  api.ibv_destroy_srq = entry<"ibv_destroy_srq", destroy_srq>;
}

}  // namespace verbline::detail::dropin
