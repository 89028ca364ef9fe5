#pragma once

namespace verbline::detail::dropin {

/// `CoreApi::device_files`. Call it within a `Call`.
const char* device_files();

}  // namespace verbline::detail::dropin
