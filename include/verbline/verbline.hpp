#pragma once

// The whole library.

#include <verbline/access.hpp>
#include <verbline/active_message.hpp>
#include <verbline/bytes.hpp>
#include <verbline/combinators.hpp>
#include <verbline/context.hpp>
#include <verbline/counters.hpp>
#include <verbline/crypto.hpp>
#include <verbline/dc.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/endpoint.hpp>
#include <verbline/error.hpp>
#include <verbline/fd.hpp>
#include <verbline/grant.hpp>
#include <verbline/listener.hpp>
#include <verbline/log.hpp>
#include <verbline/mkey.hpp>
#include <verbline/peer_id.hpp>
#include <verbline/queue_pair.hpp>
#include <verbline/rdma_cm.hpp>
#include <verbline/region.hpp>
#include <verbline/result.hpp>
#include <verbline/scope.hpp>
#include <verbline/signature.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/tag.hpp>
#include <verbline/task.hpp>
#include <verbline/transform.hpp>
#include <verbline/transport.hpp>
#include <verbline/ucx.hpp>
#include <verbline/worker.hpp>
