// The functions of libibverbs that convert values: names, rates and the kernel's structures.

#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>

#include <array>
#include <cstring>

#include "dropin/facade/export.hpp"

namespace verbline::dropin {
namespace {

// The tables are indexed by the values of the enums, some of which older headers lack. Programs
// print the names and scripts match them, so they are the names that libibverbs returns.

constexpr std::array node_types{"unknown",           "InfiniBand channel adapter",
                                "InfiniBand switch", "InfiniBand router",
                                "iWARP NIC",         "usNIC",
                                "usNIC UDP",         "unspecified"};

constexpr std::array port_states{"no state change (NOP)", "down", "init", "armed", "active",
                                 "active defer"};

constexpr std::array event_types{"CQ error",
                                 "local work queue catastrophic error",
                                 "invalid request local work queue error",
                                 "local access violation work queue error",
                                 "communication established",
                                 "send queue drained",
                                 "path migrated",
                                 "path migration request error",
                                 "local catastrophic error",
                                 "port active",
                                 "port error",
                                 "LID change",
                                 "P_Key change",
                                 "SM change",
                                 "SRQ catastrophic error",
                                 "SRQ limit reached",
                                 "last WQE reached",
                                 "client reregistration",
                                 "GID table change",
                                 "WQ fatal",
                                 "Device link speed change"};

constexpr std::array completion_statuses{"success",
                                         "local length error",
                                         "local QP operation error",
                                         "local EE context operation error",
                                         "local protection error",
                                         "Work Request Flushed Error",
                                         "memory management operation error",
                                         "bad response error",
                                         "local access error",
                                         "remote invalid request error",
                                         "remote access error",
                                         "remote operation error",
                                         "transport retry counter exceeded",
                                         "RNR retry counter exceeded",
                                         "local RDD violation error",
                                         "remote invalid RD request",
                                         "aborted error",
                                         "invalid EE context number",
                                         "invalid EE context state",
                                         "fatal error",
                                         "response timeout error",
                                         "general error",
                                         "TM error",
                                         "TM software rendezvous"};

/// Each `ibv_rate` in Mb/s, and as a multiple of 2.5 Gb/s. -1 means that it has no such value.
constexpr std::array rates_in_mbps{-1,     -1,     2500,   10000,  30000,  5000,  20000,
                                   40000,  60000,  80000,  120000, 14062,  56250, 112500,
                                   168750, 25781,  103125, 206250, 309375, 28125, 53125,
                                   425000, 637500, 850000, 1275000};
constexpr std::array rate_multiples{-1, -1, 1,  4,  12, 2,  8,  16, 24,  32,  48,  -1, -1,
                                    -1, -1, -1, -1, -1, -1, 11, 20, 160, 240, 320, 480};

template <class T, std::size_t size>
T look_up(const std::array<T, size>& table, int value, T otherwise) {
  const auto index = static_cast<std::size_t>(value);
  return index < size ? table[index] : otherwise;
}

template <std::size_t size>
int find_rate(const std::array<int, size>& table, int value) {
  for (std::size_t rate = 0; rate < size; ++rate) {
    if (table[rate] == value) {
      return static_cast<int>(rate);
    }
  }
  return IBV_RATE_MAX;
}

/// The kernel's structures and those of verbs give the same field different types.
template <class To, class From>
void assign(To& to, From from) {
  to = static_cast<To>(from);
}

#define VERBLINE_COPY(field) assign(to.field, from.field)

void copy_address(ibv_ah_attr& to, const ib_uverbs_ah_attr& from) {
  std::memcpy(&to.grh.dgid, &from.grh.dgid, sizeof to.grh.dgid);
  VERBLINE_COPY(grh.flow_label);
  VERBLINE_COPY(grh.sgid_index);
  VERBLINE_COPY(grh.hop_limit);
  VERBLINE_COPY(grh.traffic_class);
  VERBLINE_COPY(dlid);
  VERBLINE_COPY(sl);
  VERBLINE_COPY(src_path_bits);
  VERBLINE_COPY(static_rate);
  VERBLINE_COPY(is_global);
  VERBLINE_COPY(port_num);
}

template <class To, class From>
void copy_path(To& to, const From& from) {
  std::memcpy(&to.dgid, &from.dgid, sizeof to.dgid);
  std::memcpy(&to.sgid, &from.sgid, sizeof to.sgid);
  VERBLINE_COPY(dlid);
  VERBLINE_COPY(slid);
  VERBLINE_COPY(raw_traffic);
  VERBLINE_COPY(flow_label);
  VERBLINE_COPY(hop_limit);
  VERBLINE_COPY(traffic_class);
  VERBLINE_COPY(reversible);
  VERBLINE_COPY(numb_path);
  VERBLINE_COPY(pkey);
  VERBLINE_COPY(sl);
  VERBLINE_COPY(mtu_selector);
  VERBLINE_COPY(mtu);
  VERBLINE_COPY(rate_selector);
  VERBLINE_COPY(rate);
  VERBLINE_COPY(packet_life_time_selector);
  VERBLINE_COPY(packet_life_time);
  VERBLINE_COPY(preference);
}

/// Leaves `qp_state` as it is: librdmacm sets that field before the call, and reads it afterwards.
void copy_qp_attributes(ibv_qp_attr& to, const ib_uverbs_qp_attr& from) {
  to.cap = {from.max_send_wr, from.max_recv_wr, from.max_send_sge, from.max_recv_sge,
            from.max_inline_data};
  copy_address(to.ah_attr, from.ah_attr);
  copy_address(to.alt_ah_attr, from.alt_ah_attr);
  VERBLINE_COPY(cur_qp_state);
  VERBLINE_COPY(path_mtu);
  VERBLINE_COPY(path_mig_state);
  VERBLINE_COPY(qkey);
  VERBLINE_COPY(rq_psn);
  VERBLINE_COPY(sq_psn);
  VERBLINE_COPY(dest_qp_num);
  VERBLINE_COPY(qp_access_flags);
  VERBLINE_COPY(pkey_index);
  VERBLINE_COPY(alt_pkey_index);
  VERBLINE_COPY(en_sqd_async_notify);
  VERBLINE_COPY(sq_draining);
  VERBLINE_COPY(max_rd_atomic);
  VERBLINE_COPY(max_dest_rd_atomic);
  VERBLINE_COPY(min_rnr_timer);
  VERBLINE_COPY(port_num);
  VERBLINE_COPY(timeout);
  VERBLINE_COPY(retry_cnt);
  VERBLINE_COPY(rnr_retry);
  VERBLINE_COPY(alt_port_num);
  VERBLINE_COPY(alt_timeout);
}

#undef VERBLINE_COPY

}  // namespace

// The enums are taken as `int`, since a caller may pass any value.

VERBLINE_EXPORT(const char*, ibv_node_type_str, (int type)) {
  return look_up(node_types, type, "unknown");
}
VERBLINE_EXPORT(const char*, ibv_port_state_str, (int state)) {
  return look_up(port_states, state, "unknown");
}
VERBLINE_EXPORT(const char*, ibv_event_type_str, (int type)) {
  return look_up(event_types, type, "unknown");
}
VERBLINE_EXPORT(const char*, ibv_wc_status_str, (int status)) {
  return look_up(completion_statuses, status, "unknown");
}

VERBLINE_EXPORT(int, ibv_rate_to_mbps, (int rate)) { return look_up(rates_in_mbps, rate, -1); }
VERBLINE_EXPORT(int, ibv_rate_to_mult, (int rate)) { return look_up(rate_multiples, rate, -1); }
VERBLINE_EXPORT(int, mbps_to_ibv_rate, (int mbps)) { return find_rate(rates_in_mbps, mbps); }
VERBLINE_EXPORT(int, mult_to_ibv_rate, (int multiple)) {
  return find_rate(rate_multiples, multiple);
}

VERBLINE_EXPORT(void, ibv_copy_ah_attr_from_kern,
                (ibv_ah_attr * to, const ib_uverbs_ah_attr* from)) {
  copy_address(*to, *from);
}
VERBLINE_EXPORT(void, ibv_copy_qp_attr_from_kern,
                (ibv_qp_attr * to, const ib_uverbs_qp_attr* from)) {
  copy_qp_attributes(*to, *from);
}
VERBLINE_EXPORT(void, ibv_copy_path_rec_from_kern,
                (ibv_sa_path_rec * to, const ib_user_path_rec* from)) {
  copy_path(*to, *from);
}
VERBLINE_EXPORT(void, ibv_copy_path_rec_to_kern,
                (ib_user_path_rec * to, const ibv_sa_path_rec* from)) {
  copy_path(*to, *from);
}

}  // namespace verbline::dropin
