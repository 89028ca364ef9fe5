#include <utility>

#include "endpoint/worker_tables.hpp"

// The way of a receive or a probe through the hub.

namespace verbline::detail {
namespace {

/// The hub that `request` is made on. If there is none, it fails the request.
WorkerTables* tables_for(TagRequest& request, const char* operation) {
  if (request.tables && !request.tables->is_shut_down()) [[likely]] {
    return request.tables.get();
  }
  if (request.connection && request.connection->is_foreign()) [[unlikely]] {
    request.fail(request.connection->describe(
        fmt::format("{} from", operation),
        Error(Errc::unsupported, "UCX does not name a tag's sender; ask the worker instead")));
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

/// Null if the handle is empty, or its connection has left the hub.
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
  if (WorkerTables* at = tables_for(receive, "tag_recv")) {
    const WorkerGuard locked(at->loop());
    at->posted().number(receive);
    at->post(receive);
  }
}

/// Has a receive that nothing else competes with take its message straight from the link.
bool take_in_place(WorkerTables& tables, ReceiveRequest& receive) {
  Connection* from = tables.paused_connection;
  if (from == nullptr || !tables.posted().empty() ||
      (receive.connection && receive.connection.get() != from)) {
    return false;
  }
  if (from->take_message(receive)) [[likely]] {
    receive.arrival = tables.next_arrival();
    return true;
  }
  tables.paused_connection = nullptr;
  return false;
}

}  // namespace

void ReceiveRequest::start() {
  WorkerTables* at = tables_of(*this);
  const bool started = at != nullptr && at->loop().try_fast_path([this, at] {
    if (at->is_shut_down() || !at->tagged().empty()) {
      return false;
    }
    if (take_in_place(*at, *this)) {
      finish_at_once();
      return true;
    }
    if (!connection) {
      at->posted().append(*this);
    }
    return !connection;
  });
  if (!started) {
    start_with_search(*this);
  }
}

void ReceiveRequest::stop(Errc why) {
  WorkerTables& at = *tables_of(*this);
  const WorkerGuard locked(at.loop());
  if (done()) {
    return;
  }
  if (inbound != nullptr) {
    inbound->receiver->withdraw(*inbound);
  } else {
    at.posted().remove(*this);
  }
  at.fail(*this, stopped(*this, name(), why));
}

void ReceiveRequest::restore() {
  WorkerTables* at = tables_of(*this);
  if (arrival != 0 && at != nullptr) {
    const WorkerGuard locked(at->loop());
    if (const Ref<Connection> from = at->find_keeper(info.sender)) {
      from->receiver().take_back(*this);
    }
    arrival = 0;
  }
}

void ProbeRequest::start() {
  if (WorkerTables* at = tables_for(*this, "tag_probe")) {
    const WorkerGuard locked(at->loop());
    at->probe(*this);
  }
}

void ProbeRequest::stop(Errc why) {
  WorkerTables& at = *tables_of(*this);
  const WorkerGuard locked(at.loop());
  if (!done()) {
    at.probes().remove(*this);
    at.fail(*this, stopped(*this, "tag_probe", why));
  }
}

TagDesc* WorkerTables::find_tagged(const TagFilter& filter) {
  UnexpectedMsg* found = tagged_.find(filter);
  if (found != nullptr && found->pending_rts != nullptr && found->from->is_stalled() &&
      filter.sender == PeerId::none) [[unlikely]] {
    if (UnexpectedMsg* other = tagged_.find_unstalled(filter)) {
      found = other;
    }
  }
  return static_cast<TagDesc*>(found);
}

TagDesc* WorkerTables::find_tagged(const TagRequest& request) {
  // A handle for the id `none` stands for no peer, and its filter would fit every peer.
  return request.connection && request.connection->is_anonymous() ? nullptr
                                                                  : find_tagged(request.filter);
}

void WorkerTables::post(ReceiveRequest& receive) {
  Connection* sender = receive.connection.get();
  if (TagDesc* desc = find_tagged(receive)) {
    desc->from->receiver().deliver(*desc, receive);
  } else if (sender != nullptr && sender->has_ended()) [[unlikely]] {
    fail(receive, sender->describe("tag_recv from", sender->cause()));
  } else {
    posted_.insert(receive);
    if (sender != nullptr) {
      sender->source_receives().push_back(receive);
    }
  }
}

void WorkerTables::probe(ProbeRequest& probe) {
  Connection* sender = probe.connection.get();
  if (const TagDesc* desc = find_tagged(probe)) {
    finish(probe, desc->info());
  } else if (sender != nullptr && sender->has_ended()) {
    fail(probe, sender->describe("tag_probe from", sender->cause()));
  } else {
    probes_.append(probe);
    if (sender != nullptr) {
      sender->source_probes().push_back(probe);
    }
  }
}

std::optional<TagInfo> WorkerTables::peek(const TagFilter& filter) {
  const TagDesc* desc = find_tagged(filter);
  return desc != nullptr ? std::optional(desc->info()) : std::nullopt;
}

void WorkerTables::enqueue(TagDesc& desc) {
  tagged_.insert(desc);
  while (TagRequest* probe = probes_.empty() ? nullptr : probes_.take(desc.info())) {
    finish(*probe, desc.info());
  }
}

void WorkerTables::fail(TagRequest& request, Error error) {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  loop_->fail(request, std::move(error));
}

void WorkerTables::fail_source_matched(Connection& connection) {
  am_.fail_source_matched(connection);
  while (TagRequest* receive = connection.source_receives().first()) {
    posted_.remove(*receive);
    fail(*receive, connection.describe("tag_recv from", connection.cause()));
  }
  while (TagRequest* probe = connection.source_probes().first()) {
    probes_.remove(*probe);
    fail(*probe, connection.describe("tag_probe from", connection.cause()));
  }
}

}  // namespace verbline::detail
