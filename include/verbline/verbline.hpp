#pragma once

/// \mainpage
///
/// `<verbline/verbline.hpp>` is the whole library, but for `<verbline/interop/asio.hpp>`. Begin
/// with verbline::Context, verbline::Worker and verbline::Endpoint.
///
/// These hold everywhere, unless a comment says otherwise:
///
/// - **Operations.** A function that gives a `Task` or an `Awaitable` does nothing until that is
///   awaited by a task of the same worker, or given to its `run` or to a `Scope` of it.
/// - **Buffers** must outlive their operation. Once it has ended, been cancelled or been destroyed,
///   nothing touches them.
/// - **Cancelling** an operation fails it with `cancelled`, or with `timed_out` at a deadline.
/// - **Threads.** A worker, and all that is made from it, is used by one thread at a time.
/// - **Errors** are thrown as verbline::Error. A function *throws* when it is called, and an
///   operation *fails* when it is awaited. An empty or moved-from handle gives `invalid_argument`.
/// - A *size* is what a buffer or range can hold, and a *length* is what was moved.
///
/// Later releases add fields at the end of structs, values to enums, and overloads. So initialise
/// a struct by field names and do not bind it to a list of names; give a `switch` a default; and
/// take no function's address. The namespace `detail`, the argument of `Awaitable` included, is not
/// part of the API.

#include <verbline/access.hpp>
#include <verbline/active_message.hpp>
#include <verbline/bytes.hpp>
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
#include <verbline/faults.hpp>
#include <verbline/fd.hpp>
#include <verbline/grant.hpp>
#include <verbline/keyed_buffers.hpp>
#include <verbline/listener.hpp>
#include <verbline/log.hpp>
#include <verbline/mkey.hpp>
#include <verbline/peer_id.hpp>
#include <verbline/protection_domain.hpp>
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
#include <verbline/verbs_counters.hpp>
#include <verbline/work_request.hpp>
#include <verbline/worker.hpp>
#include <verbline/worker_state.hpp>
