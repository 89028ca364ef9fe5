#include <cerrno>
#include <utility>

#include "mlx5/stand_in.hpp"

// The stand-in's ibv_qp_ex and mlx5dv_qp_ex.

namespace verbline::test::mlx5 {
namespace {

Pair& pair_of(ibv_qp_ex* common) { return *static_cast<Pair*>(common); }
Pair& pair_of(mlx5dv_qp_ex* extended) { return *static_cast<Pair*>(extended); }

void demand(Pair& pair, bool holds, const char* rule) {
  pair.is_broken |= !Card::demand(holds, rule);
}

/// `is_asked_for` says whether the queue pair was made for this operation.
Request& begin(Pair& pair, const char* builder, bool is_asked_for, int setters) {
  demand(pair, is_asked_for, "a queue pair builds only what it was made for");
  demand(pair, std::exchange(pair.setters_due, setters) == 0, "a request gets all of its setters");
  return pair.building.value().emplace_back(
      Request{.builder = builder, .id = pair.wr_id, .flags = pair.wr_flags});
}

void begin_common(ibv_qp_ex* common, const char* builder, std::uint64_t operation,
                  std::uint32_t key = 0, std::uint64_t address = 0) {
  Pair& pair = pair_of(common);
  const int setters = pair.is(MLX5DV_DCTYPE_DCI) ? 2 : 1;
  Request& request = begin(pair, builder, (pair.common.send_ops_flags & operation) != 0,
                           operation == IBV_QP_EX_WITH_LOCAL_INV ? 0 : setters);
  request.key = key;
  request.address = address;
}

Request& begin_own(Pair& pair, const char* builder, std::uint64_t operation, int setters) {
  return begin(pair, builder, (pair.own.send_ops_flags & operation) != 0, setters);
}

Request& set(Pair& pair) {
  demand(pair, pair.setters_due-- > 0, "a request gets no more setters than it announces");
  return pair.building.value().back();
}

void set_target(mlx5dv_qp_ex* extended, ibv_ah* route, std::uint32_t number, std::uint64_t key) {
  Request& request = set(pair_of(extended));
  demand(pair_of(extended), !request.target && number >> 24U == 0, "a request has one DCT number");
  request.target = {.lid = static_cast<Route*>(route)->lid, .number = number, .key = key};
}

void begin_configure(Pair& pair, const char* builder, std::uint64_t operation, mlx5dv_mkey* mkey,
                     int setters) {
  begin_own(pair, builder, operation, setters).key = mkey->lkey;
  demand(pair, (pair.wr_flags & IBV_SEND_INLINE) != 0, "a configuration is inline");
  demand(pair, static_cast<Key*>(mkey)->made.pd == pair.common.pd, "an mkey is of the domain");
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

/// `places` counts the head of an interleaved layout too.
Request& set_layout(Pair& pair, std::size_t places) {
  Request& request = set(pair);
  demand(pair, !request.buffers && request.interleaved.empty(), "an mkey has one layout");
  demand(pair, places <= Card::present().mkeys.at(request.key)->made.max_entries,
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

std::optional<Domain> copy_of(Pair& pair, const mlx5dv_sig_block_domain* domain) {
  if (domain == nullptr) {
    return std::nullopt;
  }
  demand(pair, ((Card::present().facts.sig_caps.block_size >> domain->block_size) & 1U) != 0,
         "a block size is one of the device's");
  if (domain->sig_type == MLX5DV_SIG_TYPE_T10DIF) {
    demand(pair, domain->sig.dif->bg == 0 || domain->sig.dif->bg == UINT16_MAX, "a seed is valid");
    return Domain{.block_size = domain->block_size, .dif = *domain->sig.dif};
  }
  const auto& [type, seed] = *domain->sig.crc;
  demand(pair,
         seed == 0 || seed == (type == MLX5DV_SIG_CRC_TYPE_CRC64_XP10 ? UINT64_MAX : UINT32_MAX),
         "a seed is valid");
  return Domain{.block_size = domain->block_size, .crc = *domain->sig.crc};
}

void set_signature(mlx5dv_qp_ex* extended, const mlx5dv_sig_block_attr* signature) {
  Pair& pair = pair_of(extended);
  Request& request = set(pair);
  demand(pair,
         !request.signature && was_made_for(request, MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE),
         "an mkey that was made for it gets one signature");
  request.signature = *signature;
  request.memory = copy_of(pair, signature->mem);
  request.wire = copy_of(pair, signature->wire);
  demand(pair, request.memory || request.wire, "a signature has a domain");
}

void set_crypto(mlx5dv_qp_ex* extended, const mlx5dv_crypto_attr* crypto) {
  Pair& pair = pair_of(extended);
  Request& request = set(pair);
  demand(pair, !request.crypto && was_made_for(request, MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO),
         "an mkey that was made for it gets crypto once");
  const auto dek = Card::present().deks.find(crypto->dek);
  demand(pair, dek != Card::present().deks.end() && dek->second.pd == pair.common.pd,
         "a DEK is of the domain");
  request.crypto = *crypto;
}

/// The inline bytes and the places in the send queue that a request takes.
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
  Pair& pair = pair_of(common);
  demand(pair, std::exchange(pair.setters_due, 0) == 0, "a request gets all of its setters");
  const std::vector<Request> built = std::exchange(pair.building, std::nullopt).value();
  std::size_t places = pair.posted.size();
  for (const Request& request : built) {
    const auto [bytes, more] = needs_of(request);
    demand(pair, bytes <= pair.common.cap.max_inline_data + 4, "what is inline fits");
    places += more;
  }
  demand(pair, places <= pair.common.cap.max_send_wr, "the send queue has room");
  demand(pair, pair.qp_base.state >= IBV_QPS_RTS, "a queue pair sends once it is ready to");
  if (std::exchange(pair.is_broken, false)) {
    return EINVAL;
  }
  pair.posted.insert(pair.posted.end(), built.begin(), built.end());
  pair.run();
  return 0;
}

void add_common_builders(ibv_qp_ex& to) {
  to.wr_start = [](ibv_qp_ex* pair) {
    demand(pair_of(pair), !pair_of(pair).building, "one list is built at a time");
    pair_of(pair).building.emplace();
  };
  to.wr_complete = finish;
  to.wr_abort = [](ibv_qp_ex* pair) {
    pair_of(pair).building.reset();
    pair_of(pair).setters_due = 0;
  };
  to.wr_send = [](ibv_qp_ex* pair) { begin_common(pair, "send", IBV_QP_EX_WITH_SEND); };
  to.wr_send_imm = [](ibv_qp_ex* pair, __be32 /*immediate*/) {
    begin_common(pair, "send_imm", IBV_QP_EX_WITH_SEND_WITH_IMM);
  };
  to.wr_send_inv = [](ibv_qp_ex* pair, std::uint32_t key) {
    begin_common(pair, "send_inv", IBV_QP_EX_WITH_SEND_WITH_INV, key);
  };
  to.wr_rdma_write = [](ibv_qp_ex* pair, std::uint32_t key, std::uint64_t address) {
    begin_common(pair, "rdma_write", IBV_QP_EX_WITH_RDMA_WRITE, key, address);
  };
  to.wr_rdma_write_imm = [](ibv_qp_ex* pair, std::uint32_t key, std::uint64_t address,
                            __be32 /*immediate*/) {
    begin_common(pair, "rdma_write_imm", IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, key, address);
  };
  to.wr_rdma_read = [](ibv_qp_ex* pair, std::uint32_t key, std::uint64_t address) {
    begin_common(pair, "rdma_read", IBV_QP_EX_WITH_RDMA_READ, key, address);
  };
  to.wr_atomic_cmp_swp = [](ibv_qp_ex* pair, std::uint32_t key, std::uint64_t address,
                            std::uint64_t /*expected*/, std::uint64_t /*desired*/) {
    begin_common(pair, "atomic_cmp_swp", IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, key, address);
  };
  to.wr_atomic_fetch_add = [](ibv_qp_ex* pair, std::uint32_t key, std::uint64_t address,
                              std::uint64_t /*addend*/) {
    begin_common(pair, "atomic_fetch_add", IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, key, address);
  };
  to.wr_local_inv = [](ibv_qp_ex* pair, std::uint32_t key) {
    begin_common(pair, "local_inv", IBV_QP_EX_WITH_LOCAL_INV, key);
  };
  to.wr_set_sge_list = [](ibv_qp_ex* pair, std::size_t count, const ibv_sge* list) {
    demand(pair_of(pair), count <= pair_of(pair).common.cap.max_send_sge, "a list fits");
    set(pair_of(pair)).buffers.emplace(list, list + count);
  };
  to.wr_set_inline_data = [](ibv_qp_ex* pair, void* data, std::size_t size) {
    const auto* bytes = static_cast<const std::byte*>(data);
    set(pair_of(pair)).bytes.emplace(bytes, bytes + size);
  };
}

void add_mkey_builders(mlx5dv_qp_ex& to) {
  to.wr_mkey_configure = [](mlx5dv_qp_ex* extended, mlx5dv_mkey* mkey, std::uint8_t setters,
                            mlx5dv_mkey_conf_attr* how) {
    Pair& pair = pair_of(extended);
    begin_configure(pair, "mkey_configure", MLX5DV_QP_EX_WITH_MKEY_CONFIGURE, mkey, setters);
    demand(pair, how->conf_flags <= MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR && how->comp_mask == 0,
           "a configuration has only known flags");
    pair.building->back().resets_signature = how->conf_flags != 0;
  };
  to.wr_mr_list = [](mlx5dv_qp_ex* pair, mlx5dv_mkey* mkey, std::uint32_t access,
                     std::uint16_t count, ibv_sge* list) {
    begin_configure(pair_of(pair), "mr_list", MLX5DV_QP_EX_WITH_MR_LIST, mkey, 2);
    set_access(pair, access);
    set_list(pair, count, list);
  };
  to.wr_mr_interleaved = [](mlx5dv_qp_ex* pair, mlx5dv_mkey* mkey, std::uint32_t access,
                            std::uint32_t repeat_count, std::uint16_t count,
                            mlx5dv_mr_interleaved* entries) {
    begin_configure(pair_of(pair), "mr_interleaved", MLX5DV_QP_EX_WITH_MR_INTERLEAVED, mkey, 2);
    set_access(pair, access);
    set_interleaved(pair, repeat_count, count, entries);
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

void Pair::add_builders() {
  add_common_builders(*this);
  wr_memcpy = build_copy;
  wr_raw_wqe = build_raw;
  if (!is(MLX5DV_DCTYPE_DCI)) {
    add_mkey_builders(*this);
    return;
  }
  wr_set_dc_addr = set_target;
  wr_set_dc_addr_stream = [](mlx5dv_qp_ex* extended, ibv_ah* route, std::uint32_t number,
                             std::uint64_t key, std::uint16_t stream) {
    Pair& pair = pair_of(extended);
    demand(pair, (pair.own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS) != 0,
           "only a DCI with streams names one");
    set_target(extended, route, number, key);
    pair.building->back().stream = stream;
  };
}

}  // namespace verbline::test::mlx5
