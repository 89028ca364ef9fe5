#include <utility>
#include <verbline/ucx.hpp>
#include <verbline/worker.hpp>

#include "memory/region_state.hpp"
#include "ucx/peers.hpp"
#include "util/held.hpp"

// The functions of `Worker` and `Endpoint` that are only for UCX peers.

namespace verbline {

UcxAddress Worker::ucx_address() { return detail::ucx::address_of_worker(core()); }

Task<Endpoint> Worker::connect(const UcxAddress& address, const UcxOptions& options) {
  if (address.bytes().empty()) {
    throw Error(Errc::invalid_argument, "connect: the UCX address is empty");
  }
  return detail::ucx::connect(core(), address, options);
}

UcxKey Worker::export_to_ucx(Region region) {
  if (region.state_ == nullptr) {
    throw detail::empty_handle("export_to_ucx", "region");
  }
  if (region.size() == 0 || region.state_->is_read_only()) {
    throw Error(Errc::invalid_argument,
                "export_to_ucx: the region is empty, or is read-only, which UCX does not enforce");
  }
  return detail::ucx::export_region(core(), std::move(region));
}

RemoteMemory Endpoint::import(const UcxKey& key) {
  return RemoteMemory(detail::ucx::import_key(held(connection_, "import", "endpoint"), key));
}

}  // namespace verbline
