#pragma once

#include <verbline/socket_address.hpp>

#include "util/errors.hpp"

namespace verbline::detail {

/// For the functions that connect queue pairs. Throws `invalid_argument`, in the name of
/// `operation`, for a `ucx://` address.
inline void refuse_ucx(const char* operation, const SocketAddress& address) {
  if (address.protocol() == SocketAddress::Protocol::ucx) {
    throw make_error(Errc::invalid_argument, "{}: a UCX peer has endpoints, and no queue pairs",
                     operation);
  }
}

}  // namespace verbline::detail
