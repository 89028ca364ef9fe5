#include <cstdlib>

#include "transport/registry.hpp"
#include "transport/toy/provider.hpp"

// With VERBLINE_TEST_TRANSPORT=toy, the endpoint suite runs on the toy transport. Otherwise the
// transport is not registered, so the other tests see the library as users do.

namespace verbline::detail {
namespace {

[[gnu::constructor]] void register_toy() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread before `main`.
  if (std::getenv("VERBLINE_TEST_TRANSPORT") != nullptr) {
    register_transport({toy::id, "toy", 0, toy::make_provider});
  }
}

}  // namespace
}  // namespace verbline::detail
