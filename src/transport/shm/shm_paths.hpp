#pragma once

#include <memory>

#include "transport/bulk_paths.hpp"
#include "transport/shm/assist_initiator.hpp"
#include "transport/shm/shm_keys.hpp"

namespace verbline::detail::shm {

/// The bulk paths between two processes of one user on one host, in order of preference: a mapping
/// of the peer's memory, and a copy by the kernel. Both paths use the key table `keys`.
BulkPaths make_bulk_paths(const std::shared_ptr<ShmKeys>& keys, AssistInitiator& assist);

}  // namespace verbline::detail::shm
