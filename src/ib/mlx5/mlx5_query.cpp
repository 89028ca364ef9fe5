#include "ib/mlx5/mlx5_query.hpp"

#include <algorithm>
#include <utility>

#include "ib/ibv_qp.hpp"
#include "qp/hw/mlx5_mkey.hpp"
#include "util/errors.hpp"

namespace verbline::detail::ib {
namespace {

/// No query tells of mkeys or of DC, so one is made.
template <class Attempt>
bool succeeds(const Attempt& attempt) {
  try {
    attempt();
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool is_mlx5(const std::string& name) {
  const IbvDeviceList list;
  return std::ranges::any_of(list.devices(), [&](ibv_device* device) {
    return name == ibv_get_device_name(device) && mlx5dv_is_supported(device);
  });
}

void read_capabilities(const IbvContext& ibv, Offloads& offloads) {
  mlx5dv_context facts{};
  facts.comp_mask = MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD | MLX5DV_CONTEXT_MASK_DCI_STREAMS |
                    MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH | MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD;
  // It leaves what it does not know as it is, which is zero.
  if (mlx5dv_query_device(ibv.context(), &facts) != 0) {
    return;
  }
  offloads.max_copy = facts.max_wr_memcpy_length;
  offloads.log_max_concurrent_streams = facts.dci_streams_caps.max_log_num_concurent;
  offloads.log_max_errored_streams = facts.dci_streams_caps.max_log_num_errored;
  if (!offloads.mkeys) {
    return;
  }
  const mlx5dv_sig_caps& signatures = facts.sig_caps;
  offloads.block_sizes = signatures.block_size;
  offloads.dif_guards =
      (signatures.block_prot & MLX5DV_SIG_PROT_CAP_T10DIF) != 0 ? signatures.t10dif_bg : 0U;
  offloads.crc_types =
      (signatures.block_prot & MLX5DV_SIG_PROT_CAP_CRC) != 0 ? signatures.crc_type : 0U;
  // A card that wants its keys wrapped needs a login, which is its administrator's business.
  const mlx5dv_crypto_caps& crypto = facts.crypto_caps;
  offloads.crypto =
      (crypto.flags & MLX5DV_CRYPTO_CAPS_CRYPTO) != 0 && crypto.crypto_engines != 0 &&
      crypto.failed_selftests == 0 &&
      (crypto.wrapped_import_method & MLX5DV_CRYPTO_WRAPPED_IMPORT_METHOD_CAP_AES_XTS) == 0;
  offloads.crypto_in_one_unit =
      (crypto.crypto_engines & MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_SINGLE_BLOCK) != 0 &&
      (crypto.crypto_engines & MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_MULTI_BLOCK) == 0;
}

}  // namespace

ibv_context* open_for_mkeys(ibv_device* device) noexcept {
  mlx5dv_context_attr how{.flags = MLX5DV_CONTEXT_FLAGS_DEVX, .comp_mask = 0};
  return mlx5dv_open_device(device, &how);
}

Offloads find_offloads(Port port) {
  if (!is_mlx5(port.device)) {
    return {};
  }
  Offloads& offloads = port.offloads;
  offloads.is_mlx5 = offloads.mkeys = true;
  offloads.mkeys = succeeds([&] {
    const IbvContext ibv(port, std::make_shared<Counters>());
    const Pd domain = ibv.make_domain();
    hw::make_mlx5_mkey(domain, {});
  });
  const IbvContext ibv(port, std::make_shared<Counters>());
  read_capabilities(ibv, offloads);
  offloads.dc = succeeds([&] {
    const Pd domain = ibv.make_domain();
    const IbvCq completions = ibv.make_smallest_queue();
    const IbvQp initiator(ibv, {.domain = domain.get(),
                                .send_completions = completions.get(),
                                .receive_completions = completions.get(),
                                .mlx5 = IbvQp::Extension{.dc = DcRole{}}});
  });
  return offloads;
}

}  // namespace verbline::detail::ib
