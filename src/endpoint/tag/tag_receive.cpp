// Starts, cancels and undoes `tag_recv` and `tag_probe` requests.

#include "endpoint/tag/tag_receive.hpp"

#include <utility>

#include "endpoint/message/take_in_place.hpp"

namespace verbline::detail {
namespace {

/// The tables of the worker that `request` is made on. If there are none, this fails the request
/// and returns null.
WorkerTables* tables_for(TagRequest& request, const char* operation) {
  if (request.tables && !request.tables->is_shut_down()) [[likely]] {
    return request.tables.get();
  }
  if (request.connection && !request.connection->peer_caps().names_sender) [[unlikely]] {
    request.fail(request.connection->describe(
        fmt::format("{} from", operation),
        make_error(Errc::unsupported, "{} does not name a tag's sender; ask the worker instead",
                   request.connection->peer_caps().protocol_name)));
    return nullptr;
  }
  if (request.connection && request.connection->has_tables()) {
    request.filter.sender = request.connection->id();
    return &request.connection->tables();
  }
  request.fail(request.tables || request.connection
                   ? stopped_error(operation, Errc::closed)
                   : empty_handle(operation, "worker or endpoint"));
  return nullptr;
}

/// Null if the handle is empty, or its connection has been detached.
WorkerTables* tables_of(const TagRequest& request) noexcept {
  return request.connection ? request.connection->find_tables() : request.tables.get();
}

Error stopped(const TagRequest& request, const char* operation, Errc why) {
  if (!request.connection) {
    return stopped_error(operation, why);
  }
  return request.connection->describe(fmt::format("{} from", operation), plain_error(why));
}

[[gnu::noinline]] void start_with_search(ReceiveRequest& receive) {
  if (WorkerTables* worker = tables_for(receive, "tag_recv")) {
    const WorkerGuard locked(worker->loop());
    worker->tags().posted().number(receive);
    worker->tags().post(receive);
  }
}

/// Lets `receive` take its message directly from the link, if no other receive is posted.
bool take_in_place(WorkerTables& tables, ReceiveRequest& receive) {
  Connection* from = tables.paused_connection;
  if (from == nullptr || !tables.tags().posted().empty() ||
      (receive.connection && receive.connection.get() != from)) {
    return false;
  }
  if (take_message(*from, receive)) [[likely]] {
    receive.arrival = tables.next_arrival();
    return true;
  }
  tables.paused_connection = nullptr;
  return false;
}

/// `take_in_place` for a reply that is about to arrive. That saves suspending and resuming the
/// task.
[[gnu::noinline]] bool take_reply(WorkerTables& tables, ReceiveRequest& receive) {
  Connection& from = *tables.replying_connection;
  if (tables.tags().posted().empty() &&
      (!receive.connection || receive.connection.get() == &from) && from.link().await_reply() &&
      take_message(from, receive)) {
    receive.arrival = tables.next_arrival();
    return true;
  }
  tables.replying_connection = nullptr;
  return false;
}

}  // namespace

void ReceiveRequest::start() {
  WorkerTables* worker = tables_of(*this);
  const bool started = worker != nullptr && worker->loop().try_fast_path([this, worker] {
    if (worker->is_shut_down() || !worker->tags().unexpected().empty()) {
      return false;
    }
    if (take_in_place(*worker, *this) ||
        (worker->replying_connection != nullptr && take_reply(*worker, *this))) {
      finish_at_once();
      return true;
    }
    if (!connection) {
      worker->tags().posted().append(*this);
    }
    return !connection;
  });
  if (!started) {
    start_with_search(*this);
  }
}

void ReceiveRequest::stop(Errc why) {
  WorkerTables& worker = *tables_of(*this);
  const WorkerGuard locked(worker.loop());
  // A receive that is not pending is about to be destroyed, so it cannot end later.
  if (!done() &&
      (!pending() || inbound == nullptr || MessageReceiver::stop_receive(*inbound, why))) {
    cancel_now(worker, *this, why);
  }
}

void cancel_now(WorkerTables& worker, ReceiveRequest& receive, Errc why) {
  if (receive.inbound != nullptr) {
    receive.inbound->receiver->withdraw(*receive.inbound);
  } else {
    worker.tags().posted().remove(receive);
  }
  if (receive.is_fetch()) {
    receive.restore();
  }
  worker.tags().fail(receive, stopped(receive, receive.name(), why));
}

void ReceiveRequest::restore() {
  WorkerTables* worker = tables_of(*this);
  if (arrival != 0 && worker != nullptr) {
    const WorkerGuard locked(worker->loop());
    if (const Ref<Connection> from = worker->endpoints().find_keeper(info.sender)) {
      from->receiver().take_back(*this);
    }
    arrival = 0;
  }
}

void ProbeRequest::start() {
  if (WorkerTables* worker = tables_for(*this, "tag_probe")) {
    const WorkerGuard locked(worker->loop());
    worker->tags().probe(*this);
  }
}

void ProbeRequest::stop(Errc why) {
  WorkerTables& worker = *tables_of(*this);
  const WorkerGuard locked(worker.loop());
  if (!done()) {
    worker.tags().probes().remove(*this);
    worker.tags().fail(*this, stopped(*this, "tag_probe", why));
  }
}

}  // namespace verbline::detail
