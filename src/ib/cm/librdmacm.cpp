#include "ib/cm/librdmacm.hpp"

#include <unistd.h>

#include "ib/rdma_device.hpp"

namespace verbline::detail::ib {

const Librdmacm& librdmacm() {
  static const Librdmacm loaded = [] {
    const RdmaCoreLibrary library("librdmacm.so.1", "librdmacm1");
    Librdmacm table;
    VERBLINE_LIBRDMACM_FUNCTIONS(VERBLINE_REQUIRE_FUNCTION)
    return table;
  }();
  return loaded;
}

std::string rdma_cm_unavailable_reason() {
  if (::access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0) {
    return "/dev/infiniband/rdma_cm: " + errno_text();
  }
  try {
    librdmacm();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace verbline::detail::ib
