#include "transport/verbs/provider.hpp"
#include "util/errors.hpp"

// Replaces the links of this folder in a build without rdma-core, where no RDMA device is found.

namespace verbline::detail::verbs {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real function keeps its argument.
std::shared_ptr<LinkFactory> make_link_factory(LinkSettings /*settings*/) {
  throw plain_error(Errc::unsupported);
}

}  // namespace verbline::detail::verbs
