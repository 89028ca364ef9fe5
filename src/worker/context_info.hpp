#pragma once

#include <verbline/context.hpp>

#include "connect/settings.hpp"

namespace verbline::detail {

/// All of `Context::info` but the rows about UCX.
ContextInfo describe_context(const Settings& settings);

}  // namespace verbline::detail
