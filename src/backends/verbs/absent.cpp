#include "backends/verbs/back_end.hpp"
#include "base/errors.hpp"

// The back end of a build without rdma-core.

namespace verbline::detail::verbs {
namespace {

constexpr const char* absence = "this build has no verbs back end";

}  // namespace

Survey survey(const Wishes& /*wishes*/) {
  return {.ports = {}, .chosen = std::nullopt, .obstacle = absence};
}

// NOLINTBEGIN(performance-unnecessary-value-param): the real ones keep their arguments.
Ref<Card> make_card(Loop& /*loop*/, const Port& /*port*/, std::shared_ptr<Counters> /*counters*/) {
  throw Error(Errc::unsupported, absence);
}

std::shared_ptr<LinkMaker> make_link_maker(LinkSettings /*settings*/) {
  throw Error(Errc::unsupported, absence);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace verbline::detail::verbs
