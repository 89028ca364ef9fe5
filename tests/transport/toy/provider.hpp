#pragma once

#include <memory>

#include "transport/provider.hpp"

// A transport that the library does not have: one frame in each packet of a SOCK_SEQPACKET socket
// pair. It shows all that a new transport must implement, and that the library needs no change for
// one.

namespace verbline::detail::toy {

inline constexpr Transport id{7};

std::unique_ptr<Provider> make_provider(const ProviderParams& params);

}  // namespace verbline::detail::toy
