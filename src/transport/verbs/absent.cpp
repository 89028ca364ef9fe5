#include "transport/verbs/back_end.hpp"
#include "util/errors.hpp"

// The back end of a build without rdma-core.

namespace verbline::detail::verbs {
namespace {

constexpr const char* absence = "this build has no verbs back end";

}  // namespace

DeviceList query_devices(const PortConfig& /*config*/) {
  return {.ports = {}, .chosen = std::nullopt, .unavailable_reason = absence};
}

// NOLINTBEGIN(performance-unnecessary-value-param): the real ones keep their arguments.
Ref<HwDevice> make_hw_device(Loop& /*loop*/, const Port& /*port*/,
                             std::shared_ptr<Counters> /*counters*/) {
  throw Error(Errc::unsupported, absence);
}

std::shared_ptr<LinkFactory> make_link_factory(LinkSettings /*settings*/) {
  throw Error(Errc::unsupported, absence);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace verbline::detail::verbs
