// The shim's functions that load the core even if the program has not asked for a device.

#include <pthread.h>

#include <cerrno>

#include "dropin/facade/core_loader.hpp"
#include "dropin/facade/export.hpp"
#include "dropin/facade/next.hpp"

namespace verbline::dropin {

VERBLINE_EXPORT(int, pthread_cancel, (pthread_t thread)) {
  if (const CoreApi* api = core()) {
    api->expect_cancellation();
  }
  return call_next<"pthread_cancel">(thread);
}

// For `verbline run`. Returns zero if the core accepts the settings in the environment. Otherwise
// it sets `message`, and returns EINVAL for a wrong setting or ELIBACC if the core cannot be
// loaded.
VERBLINE_EXPORT(int, verbline_check_settings, (const char** message)) {
  const CoreApi* api = load_core(*message);
  if (api == nullptr) {
    return ELIBACC;
  }
  *message = api->check_settings();
  return *message == nullptr ? 0 : EINVAL;
}

}  // namespace verbline::dropin
