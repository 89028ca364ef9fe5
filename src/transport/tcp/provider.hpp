#pragma once

#include <memory>

#include "transport/provider.hpp"

namespace verbline::detail::tcp {

std::unique_ptr<Provider> make_provider(const ProviderParams& params);

}  // namespace verbline::detail::tcp
