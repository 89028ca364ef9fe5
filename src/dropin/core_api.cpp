#include "dropin/core_api.hpp"

#include "dropin/cm/commands.hpp"
#include "dropin/device/device_files.hpp"
#include "dropin/mlx5/functions.hpp"
#include "dropin/verbs/functions.hpp"

namespace verbline::detail::dropin {
namespace {

const char* check_settings() {
  try {
    const Call call;
    static_cast<void>(adapter());
    return nullptr;
  } catch (const std::exception& error) {
    static const std::string message = error.what();
    return message.c_str();
  }
}

CoreApi make_api() noexcept {
  CoreApi api{};
  api.check_settings = check_settings;
  api.expect_cancellation = Call::expect_cancellation;
  api.device_files = entry<"making the device's files", device_files>;
  add_context_functions(api);
  add_query_functions(api);
  add_memory_functions(api);
  add_address_functions(api);
  add_cq_functions(api);
  add_srq_functions(api);
  add_qp_functions(api);
  add_state_functions(api);
  add_mlx5_functions(api);
  add_mkey_functions(api);
  add_cm_functions(api);
  return api;
}

}  // namespace
}  // namespace verbline::detail::dropin

extern "C" const verbline::dropin::CoreApi verbline_core_api = verbline::detail::dropin::make_api();
