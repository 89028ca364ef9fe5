#include <cerrno>
#include <utility>

#include "ib/mlx5/stand_in.hpp"

// The stand-in's ibv_qp_ex and mlx5dv_qp_ex.

namespace verbline::test::mlx5 {
namespace {

Qp& pair_of(ibv_qp_ex* common) { return *static_cast<Qp*>(common); }
Qp& pair_of(mlx5dv_qp_ex* extended) { return *static_cast<Qp*>(extended); }

void demand(Qp& qp, bool holds, const char* rule) { qp.is_broken |= !Card::demand(holds, rule); }

/// `is_asked_for` says whether the queue pair was made for this operation.
Request& begin(Qp& qp, const char* builder, bool is_asked_for, int setters) {
  demand(qp, is_asked_for, "a queue pair builds only what it was made for");
  demand(qp, std::exchange(qp.setters_due, setters) == 0, "a request gets all of its setters");
  return qp.building.value().emplace_back(
      Request{.builder = builder, .id = qp.wr_id, .flags = qp.wr_flags});
}

void begin_common(ibv_qp_ex* common, const char* builder, std::uint64_t operation,
                  std::uint32_t key = 0, std::uint64_t address = 0) {
  Qp& qp = pair_of(common);
  const int setters = qp.is(MLX5DV_DCTYPE_DCI) ? 2 : 1;
  Request& request = begin(qp, builder, (qp.common.send_ops_flags & operation) != 0,
                           operation == IBV_QP_EX_WITH_LOCAL_INV ? 0 : setters);
  request.key = key;
  request.address = address;
}

Request& begin_own(Qp& qp, const char* builder, std::uint64_t operation, int setters) {
  return begin(qp, builder, (qp.own.send_ops_flags & operation) != 0, setters);
}

Request& set(Qp& qp) {
  demand(qp, qp.setters_due-- > 0, "a request gets no more setters than it announces");
  return qp.building.value().back();
}

void set_target(mlx5dv_qp_ex* extended, ibv_ah* ah, std::uint32_t number, std::uint64_t key) {
  Request& request = set(pair_of(extended));
  demand(pair_of(extended), !request.target && number >> 24U == 0, "a request has one DCT number");
  request.target = {.lid = static_cast<AddressHandle*>(ah)->lid, .number = number, .key = key};
}

void begin_configure(Qp& qp, const char* builder, std::uint64_t operation, mlx5dv_mkey* mkey,
                     int setters) {
  begin_own(qp, builder, operation, setters).key = mkey->lkey;
  demand(qp, (qp.wr_flags & IBV_SEND_INLINE) != 0, "a configuration is inline");
  demand(qp, static_cast<DvMkey*>(mkey)->made.pd == qp.common.pd, "an mkey is of the domain");
}

bool was_made_for(const Request& request, std::uint32_t flag) {
  return (Card::present().mkeys.at(request.key)->made.create_flags & flag) != 0;
}

void set_access(mlx5dv_qp_ex* extended, std::uint32_t access) {
  constexpr std::uint32_t all = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  Request& request = set(pair_of(extended));
  demand(pair_of(extended), !request.access && (access & ~all) == 0,
         "an mkey has one set of rights");
  request.access = access;
}

/// `slots` counts the header of an interleaved layout too.
Request& set_layout(Qp& qp, std::size_t slots) {
  Request& request = set(qp);
  demand(qp, !request.buffers && request.interleaved.empty(), "an mkey has one layout");
  demand(qp, slots <= Card::present().mkeys.at(request.key)->made.max_entries,
         "a layout fits its mkey");
  return request;
}

void set_list(mlx5dv_qp_ex* extended, std::uint16_t count, const ibv_sge* list) {
  set_layout(pair_of(extended), count).buffers.emplace(list, list + count);
}

void set_interleaved(mlx5dv_qp_ex* extended, std::uint32_t repeat_count, std::uint16_t count,
                     const mlx5dv_mr_interleaved* entries) {
  Request& request = set_layout(pair_of(extended), count + 1U);
  request.interleaved.assign(entries, entries + count);
  request.repeat_count = repeat_count;
  for (const mlx5dv_mr_interleaved& entry : request.interleaved) {
    demand(pair_of(extended), entry.bytes_count + entry.bytes_skip <= UINT16_MAX,
           "a stride has 16 bits");
  }
}

std::optional<Domain> copy_of(Qp& qp, const mlx5dv_sig_block_domain* domain) {
  if (domain == nullptr) {
    return std::nullopt;
  }
  demand(qp, ((Card::present().facts.sig_caps.block_size >> domain->block_size) & 1U) != 0,
         "a block size is one of the device's");
  if (domain->sig_type == MLX5DV_SIG_TYPE_T10DIF) {
    demand(qp, domain->sig.dif->bg == 0 || domain->sig.dif->bg == UINT16_MAX, "a seed is valid");
    return Domain{.block_size = domain->block_size, .dif = *domain->sig.dif};
  }
  const auto& [type, seed] = *domain->sig.crc;
  demand(qp,
         seed == 0 || seed == (type == MLX5DV_SIG_CRC_TYPE_CRC64_XP10 ? UINT64_MAX : UINT32_MAX),
         "a seed is valid");
  return Domain{.block_size = domain->block_size, .crc = *domain->sig.crc};
}

void set_signature(mlx5dv_qp_ex* extended, const mlx5dv_sig_block_attr* signature) {
  Qp& qp = pair_of(extended);
  Request& request = set(qp);
  demand(qp,
         !request.signature && was_made_for(request, MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE),
         "an mkey that was made for it gets one signature");
  request.signature = *signature;
  request.memory = copy_of(qp, signature->mem);
  request.wire = copy_of(qp, signature->wire);
  demand(qp, request.memory || request.wire, "a signature has a domain");
}

void set_crypto(mlx5dv_qp_ex* extended, const mlx5dv_crypto_attr* crypto) {
  Qp& qp = pair_of(extended);
  Request& request = set(qp);
  demand(qp, !request.crypto && was_made_for(request, MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO),
         "an mkey that was made for it gets crypto once");
  const auto dek = Card::present().deks.find(crypto->dek);
  demand(qp, dek != Card::present().deks.end() && dek->second.pd == qp.common.pd,
         "a DEK is of the domain");
  request.crypto = *crypto;
}

/// The inline bytes and the send queue slots that a request takes.
std::pair<std::size_t, std::size_t> needs_of(const Request& request) {
  if (!request.access) {
    return {request.bytes && request.builder != "raw_wqe" ? request.bytes->size() + 4 : 0, 1};
  }
  const std::size_t entries =
      request.buffers ? request.buffers->size() : request.interleaved.size() + 1;
  const bool signs = was_made_for(request, MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE);
  return {((entries + 3) / 4 * 64) + (signs ? 64 : 0) + (request.crypto ? 64 : 0),
          1U + (request.memory ? 1U : 0U) + (request.wire ? 1U : 0U)};
}

int finish(ibv_qp_ex* common) {
  Qp& qp = pair_of(common);
  demand(qp, std::exchange(qp.setters_due, 0) == 0, "a request gets all of its setters");
  const std::vector<Request> built = std::exchange(qp.building, std::nullopt).value();
  std::size_t slots = qp.posted.size();
  for (const Request& request : built) {
    const auto [bytes, more] = needs_of(request);
    demand(qp, bytes <= qp.common.cap.max_inline_data + 4, "what is inline fits");
    slots += more;
  }
  demand(qp, slots <= qp.common.cap.max_send_wr, "the send queue has room");
  demand(qp, qp.qp_base.state >= IBV_QPS_RTS, "a queue pair sends once it is ready to");
  if (std::exchange(qp.is_broken, false)) {
    return EINVAL;
  }
  qp.posted.insert(qp.posted.end(), built.begin(), built.end());
  qp.run();
  return 0;
}

void add_common_builders(ibv_qp_ex& to) {
  to.wr_start = [](ibv_qp_ex* qp) {
    demand(pair_of(qp), !pair_of(qp).building, "one list is built at a time");
    pair_of(qp).building.emplace();
  };
  to.wr_complete = finish;
  to.wr_abort = [](ibv_qp_ex* qp) {
    pair_of(qp).building.reset();
    pair_of(qp).setters_due = 0;
  };
  to.wr_send = [](ibv_qp_ex* qp) { begin_common(qp, "send", IBV_QP_EX_WITH_SEND); };
  to.wr_send_imm = [](ibv_qp_ex* qp, __be32 /*immediate*/) {
    begin_common(qp, "send_imm", IBV_QP_EX_WITH_SEND_WITH_IMM);
  };
  to.wr_send_inv = [](ibv_qp_ex* qp, std::uint32_t key) {
    begin_common(qp, "send_inv", IBV_QP_EX_WITH_SEND_WITH_INV, key);
  };
  to.wr_rdma_write = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address) {
    begin_common(qp, "rdma_write", IBV_QP_EX_WITH_RDMA_WRITE, key, address);
  };
  to.wr_rdma_write_imm = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address,
                            __be32 /*immediate*/) {
    begin_common(qp, "rdma_write_imm", IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, key, address);
  };
  to.wr_rdma_read = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address) {
    begin_common(qp, "rdma_read", IBV_QP_EX_WITH_RDMA_READ, key, address);
  };
  to.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address,
                            std::uint64_t /*expected*/, std::uint64_t /*desired*/) {
    begin_common(qp, "atomic_cmp_swp", IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, key, address);
  };
  to.wr_atomic_fetch_add = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address,
                              std::uint64_t /*addend*/) {
    begin_common(qp, "atomic_fetch_add", IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, key, address);
  };
  to.wr_local_inv = [](ibv_qp_ex* qp, std::uint32_t key) {
    begin_common(qp, "local_inv", IBV_QP_EX_WITH_LOCAL_INV, key);
  };
  to.wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* list) {
    demand(pair_of(qp), count <= pair_of(qp).common.cap.max_send_sge, "a list fits");
    set(pair_of(qp)).buffers.emplace(list, list + count);
  };
  to.wr_set_inline_data = [](ibv_qp_ex* qp, void* data, std::size_t size) {
    const auto* bytes = static_cast<const std::byte*>(data);
    set(pair_of(qp)).bytes.emplace(bytes, bytes + size);
  };
}

void add_mkey_builders(mlx5dv_qp_ex& to) {
  to.wr_mkey_configure = [](mlx5dv_qp_ex* extended, mlx5dv_mkey* mkey, std::uint8_t setters,
                            mlx5dv_mkey_conf_attr* how) {
    Qp& qp = pair_of(extended);
    begin_configure(qp, "mkey_configure", MLX5DV_QP_EX_WITH_MKEY_CONFIGURE, mkey, setters);
    demand(qp, how->conf_flags <= MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR && how->comp_mask == 0,
           "a configuration has only known flags");
    qp.building->back().resets_signature = how->conf_flags != 0;
  };
  to.wr_mr_list = [](mlx5dv_qp_ex* qp, mlx5dv_mkey* mkey, std::uint32_t access, std::uint16_t count,
                     ibv_sge* list) {
    begin_configure(pair_of(qp), "mr_list", MLX5DV_QP_EX_WITH_MR_LIST, mkey, 2);
    set_access(qp, access);
    set_list(qp, count, list);
  };
  to.wr_mr_interleaved = [](mlx5dv_qp_ex* qp, mlx5dv_mkey* mkey, std::uint32_t access,
                            std::uint32_t repeat_count, std::uint16_t count,
                            mlx5dv_mr_interleaved* entries) {
    begin_configure(pair_of(qp), "mr_interleaved", MLX5DV_QP_EX_WITH_MR_INTERLEAVED, mkey, 2);
    set_access(qp, access);
    set_interleaved(qp, repeat_count, count, entries);
  };
  to.wr_set_mkey_access_flags = set_access;
  to.wr_set_mkey_layout_list = set_list;
  to.wr_set_mkey_layout_interleaved = set_interleaved;
  to.wr_set_mkey_sig_block = set_signature;
  to.wr_set_mkey_crypto = set_crypto;
}

void build_copy(mlx5dv_qp_ex* extended, std::uint32_t to_key, std::uint64_t to,
                std::uint32_t from_key, std::uint64_t from, std::size_t length) {
  Request& request = begin_own(pair_of(extended), "memcpy", MLX5DV_QP_EX_WITH_MEMCPY, 0);
  demand(pair_of(extended), length != 0 && length <= Card::present().facts.max_wr_memcpy_length,
         "a copy has a length that the device takes");
  request.key = to_key;
  request.address = to;
  request.buffers = {{from, static_cast<std::uint32_t>(length), from_key}};
}

void build_raw(mlx5dv_qp_ex* extended, const void* wqe) {
  Request& request = begin_own(pair_of(extended), "raw_wqe", MLX5DV_QP_EX_WITH_RAW_WQE, 0);
  const auto* bytes = static_cast<const std::byte*>(wqe);
  request.bytes.emplace(bytes, bytes + (16 * (std::to_integer<int>(bytes[7]) % 64)));
  // The flags of the request do not apply.
  request.flags = (bytes[11] & std::byte{0x08}) != std::byte{0} ? unsigned{IBV_SEND_SIGNALED} : 0U;
}

}  // namespace

void Qp::add_builders() {
  add_common_builders(*this);
  wr_memcpy = build_copy;
  wr_raw_wqe = build_raw;
  if (!is(MLX5DV_DCTYPE_DCI)) {
    add_mkey_builders(*this);
    return;
  }
  wr_set_dc_addr = set_target;
  wr_set_dc_addr_stream = [](mlx5dv_qp_ex* extended, ibv_ah* ah, std::uint32_t number,
                             std::uint64_t key, std::uint16_t stream) {
    Qp& qp = pair_of(extended);
    demand(qp, (qp.own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS) != 0,
           "only a DCI with streams names one");
    set_target(extended, ah, number, key);
    qp.building->back().stream = stream;
  };
}

}  // namespace verbline::test::mlx5
