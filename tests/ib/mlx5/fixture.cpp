// This program defines and exports some functions of libmlx5, so the library calls these. Each then
// calls the device's function.

#include "ib/mlx5/fixture.hpp"

#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "support/rerun.hpp"

#define OF_DEVICE(name) reinterpret_cast<decltype(&::name)>(::dlsym(RTLD_NEXT, #name))

namespace verbline::test {
namespace {

/// The device reads its settings when it is first used.
[[gnu::constructor]] void choose_device() {
  // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.
  ::setenv("VERBLINE_RUN_AS", "mlx5", 1);
  ::setenv("VERBLINE_RUN_QUIRKS",
           "scatter_to_cqe,early_configure,signature_cqes,unchecked_binds,wqe_limits", 1);
  ::setenv("VERBLINE_TEST_VERBS", "lo", 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

Libmlx5Spy* libmlx5_spy = nullptr;
mlx5dv_qp_ex real_builders;
mlx5dv_mkey* mkey_to_reuse = nullptr;

}  // namespace

Libmlx5Spy::Libmlx5Spy() { libmlx5_spy = this; }
Libmlx5Spy::~Libmlx5Spy() { libmlx5_spy = nullptr; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int mlx5dv_query_device(ibv_context* context, mlx5dv_context* capabilities) {
  const int error = OF_DEVICE(mlx5dv_query_device)(context, capabilities);
  if (libmlx5_spy != nullptr && libmlx5_spy->on_query) {
    libmlx5_spy->on_query(*capabilities);
  }
  return error;
}

mlx5dv_mkey* mlx5dv_create_mkey(mlx5dv_mkey_init_attr* attributes) {
  if (mkey_to_reuse != nullptr) {
    return std::exchange(mkey_to_reuse, nullptr);
  }
  errno = EOPNOTSUPP;
  return libmlx5_spy == nullptr || libmlx5_spy->has_mkeys
             ? OF_DEVICE(mlx5dv_create_mkey)(attributes)
             : nullptr;
}

int mlx5dv_destroy_mkey(mlx5dv_mkey* mkey) {
  if (libmlx5_spy != nullptr && std::exchange(libmlx5_spy->reuses_an_mkey, false)) {
    mkey_to_reuse = mkey;
    return 0;
  }
  if (libmlx5_spy != nullptr && libmlx5_spy->on_destroy_mkey) {
    std::exchange(libmlx5_spy->on_destroy_mkey, nullptr)();
  }
  return OF_DEVICE(mlx5dv_destroy_mkey)(mkey);
}

mlx5dv_dek* mlx5dv_dek_create(ibv_context* context, mlx5dv_dek_init_attr* attributes) {
  mlx5dv_dek* dek = OF_DEVICE(mlx5dv_dek_create)(context, attributes);
  if (libmlx5_spy != nullptr && dek != nullptr) {
    ++libmlx5_spy->deks;
  }
  return dek;
}

int mlx5dv_dek_destroy(mlx5dv_dek* dek) {
  const int error = OF_DEVICE(mlx5dv_dek_destroy)(dek);
  if (libmlx5_spy != nullptr && error == 0) {
    --libmlx5_spy->deks;
  }
  return error;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                         mlx5dv_qp_init_attr* mlx5) {
  errno = EOPNOTSUPP;
  return libmlx5_spy == nullptr || libmlx5_spy->has_dc || attributes->qp_type != IBV_QPT_DRIVER
             ? OF_DEVICE(mlx5dv_create_qp)(context, attributes, mlx5)
             : nullptr;
}

mlx5dv_qp_ex* mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex* qp) {
  mlx5dv_qp_ex* builders = OF_DEVICE(mlx5dv_qp_ex_from_ibv_qp_ex)(qp);
  if (libmlx5_spy != nullptr) {
    real_builders = *builders;
    builders->wr_mkey_configure = [](auto table, auto mkey, auto setters, auto attributes) {
      libmlx5_spy->setters.push_back(setters);
      real_builders.wr_mkey_configure(table, mkey, setters, attributes);
    };
    builders->wr_memcpy = [](auto... arguments) {
      ++libmlx5_spy->copies;
      real_builders.wr_memcpy(arguments...);
    };
    builders->wr_raw_wqe = [](mlx5dv_qp_ex* table, const void* wqe) {
      ++libmlx5_spy->raw_wqes;
      libmlx5_spy->raw_wqe_flags = static_cast<const mlx5_wqe_ctrl_seg*>(wqe)->fm_ce_se;
      real_builders.wr_raw_wqe(table, wqe);
    };
  }
  return builders;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

bool is_device_with(const char* quirks) {
  const bool is_new = is_in_new_process();
  if (is_new) {
    ::setenv("VERBLINE_RUN_QUIRKS", quirks, 1);  // NOLINT(concurrency-mt-unsafe): one thread
  }
  return is_new;
}

}  // namespace verbline::test
