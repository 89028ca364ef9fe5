#include "endpoint/rma/import.hpp"
#include "ucx/back_end.hpp"

// In a build without UCX, this file replaces the sources of this folder that include UCX's headers.

namespace verbline::detail::ucx {

std::string built_against() { return {}; }

std::unique_ptr<UcpWorker> UcpWorker::open(WorkerTables& /*tables*/,
                                           std::span<const std::string> /*interfaces*/) {
  throw Error(
      Errc::unsupported,
      "this build has no UCX component; install libucx-dev, and build with VERBLINE_UCX=ON");
}

Ref<Import> import(Connection& /*connection*/, const UcxKey& /*key*/) {
  throw Error(Errc::unsupported, "this build has no UCX component");
}

}  // namespace verbline::detail::ucx
