#pragma once

#include <rdma/rdma_cma.h>

#include "ib/owned.hpp"

// clang-format off
#define VERBLINE_LIBRDMACM_FUNCTIONS(EACH) \
  EACH(accept, rdma_accept, "RDMACM_1.0") \
  EACH(ack_cm_event, rdma_ack_cm_event, "RDMACM_1.0") \
  EACH(bind_addr, rdma_bind_addr, "RDMACM_1.0") \
  EACH(connect, rdma_connect, "RDMACM_1.0") \
  EACH(create_event_channel, rdma_create_event_channel, "RDMACM_1.0") \
  EACH(create_id, rdma_create_id, "RDMACM_1.0") \
  EACH(destroy_event_channel, rdma_destroy_event_channel, "RDMACM_1.0") \
  EACH(destroy_id, rdma_destroy_id, "RDMACM_1.0") \
  EACH(disconnect, rdma_disconnect, "RDMACM_1.0") \
  EACH(establish, rdma_establish, "RDMACM_1.2") \
  EACH(event_str, rdma_event_str, "RDMACM_1.0") \
  EACH(get_cm_event, rdma_get_cm_event, "RDMACM_1.0") \
  EACH(init_qp_attr, rdma_init_qp_attr, "RDMACM_1.2") \
  EACH(listen, rdma_listen, "RDMACM_1.0") \
  EACH(migrate_id, rdma_migrate_id, "RDMACM_1.0") \
  EACH(reject, rdma_reject, "RDMACM_1.0") \
  EACH(resolve_addr, rdma_resolve_addr, "RDMACM_1.0") \
  EACH(resolve_route, rdma_resolve_route, "RDMACM_1.0") \
  EACH(set_option, rdma_set_option, "RDMACM_1.0")
// clang-format on

namespace verbline::detail::ib {

/// The exported functions of librdmacm, without the prefix `rdma_`.
struct Librdmacm {
  VERBLINE_LIBRDMACM_FUNCTIONS(VERBLINE_DECLARE_FUNCTION)
};

/// Loads librdmacm on the first call, or throws `unsupported`. Any thread may call it.
const Librdmacm& librdmacm();

VERBLINE_DESTROY_WITH(rdma_cm_id, librdmacm().destroy_id);
VERBLINE_DESTROY_WITH(rdma_event_channel, librdmacm().destroy_event_channel);

}  // namespace verbline::detail::ib
