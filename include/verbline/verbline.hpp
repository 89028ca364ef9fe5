#pragma once

/// \mainpage
///
/// `<verbline/verbline.hpp>` includes the whole library except `<verbline/interop/asio.hpp>`. Begin
/// with verbline::Context, verbline::Worker and verbline::Endpoint.
///
/// These rules apply everywhere, unless a comment says otherwise:
///
/// - **Operations.** A function that returns a `Task` or an `Awaitable` does nothing until the
///   result is awaited by a task of the same worker, or is given to that worker's `run` or to one
///   of its scopes.
/// - **Buffers** must outlive their operation. Once the operation has ended, been cancelled or been
///   destroyed, the library does not touch them.
/// - **Cancelling** an operation fails it with `cancelled`, or with `timed_out` at a deadline.
/// - **Threads.** A worker, and every object created from it, is used by one thread at a time.
///   verbline::WorkerThread lets many threads use one worker.
/// - **Errors** are thrown as verbline::Error. A function *throws* when it is called, and an
///   operation *fails* when it is awaited. An empty or moved-from handle gives `invalid_argument`.
/// - A *size* is the capacity of a buffer or range, and a *length* is the number of bytes
///   transferred.
///
/// Later releases may add fields at the end of structs, values to enums, and overloads. So
/// initialise a struct by field names, do not use structured bindings on it, give a `switch` a
/// default, and do not take the address of a function. The namespace `detail`, including the
/// template argument of `Awaitable`, is not part of the API.

#include <verbline/access.hpp>
#include <verbline/active_message.hpp>
#include <verbline/batch.hpp>
#include <verbline/bytes.hpp>
#include <verbline/channel.hpp>
#include <verbline/combinators.hpp>
#include <verbline/completion.hpp>
#include <verbline/completion_queue.hpp>
#include <verbline/context.hpp>
#include <verbline/counters.hpp>
#include <verbline/crypto.hpp>
#include <verbline/dc.hpp>
#include <verbline/descriptor.hpp>
#include <verbline/endpoint.hpp>
#include <verbline/error.hpp>
#include <verbline/event.hpp>
#include <verbline/faults.hpp>
#include <verbline/fd.hpp>
#include <verbline/grant.hpp>
#include <verbline/keyed_buffers.hpp>
#include <verbline/lease.hpp>
#include <verbline/listener.hpp>
#include <verbline/log.hpp>
#include <verbline/metrics.hpp>
#include <verbline/mkey.hpp>
#include <verbline/operation_handle.hpp>
#include <verbline/peer_id.hpp>
#include <verbline/protection_domain.hpp>
#include <verbline/queue_pair.hpp>
#include <verbline/rdma_cm.hpp>
#include <verbline/region.hpp>
#include <verbline/result.hpp>
#include <verbline/scope.hpp>
#include <verbline/semaphore.hpp>
#include <verbline/signature.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/tag.hpp>
#include <verbline/task.hpp>
#include <verbline/transform.hpp>
#include <verbline/transport.hpp>
#include <verbline/ucx.hpp>
#include <verbline/verbs_counters.hpp>
#include <verbline/work_request.hpp>
#include <verbline/worker.hpp>
#include <verbline/worker_state.hpp>
#include <verbline/worker_thread.hpp>
