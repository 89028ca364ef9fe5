#pragma once

#include "dropin/cancellation.hpp"
#include "dropin/core_api.hpp"

namespace verbline::dropin {

/// Loads the core from the folder of the calling library. If that fails, returns null and sets
/// `error` to the reason, which is valid until the thread next calls the dynamic loader.
const CoreApi* load_core(const char*& error);

/// The core, which the first call loads. If that fails, returns null with `errno` set to ELIBACC,
/// and the first failure prints the reason.
const CoreApi* core();

}  // namespace verbline::dropin
