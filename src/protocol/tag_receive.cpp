#include <utility>

#include "protocol/hub.hpp"

// The way of a receive or a probe through the hub.

namespace verbline::detail {
namespace {

/// The hub that `request` is made on. If there is none, it fails the request.
Hub* hub_for(TagRequest& request, const char* operation) {
  if (request.hub && !request.hub->is_shut_down()) [[likely]] {
    return request.hub.get();
  }
  if (request.connection && request.connection->is_foreign()) [[unlikely]] {
    request.fail(request.connection->describe(
        fmt::format("{} from", operation),
        Error(Errc::unsupported, "UCX does not name a tag's sender; ask the worker instead")));
    return nullptr;
  }
  if (request.connection && request.connection->has_hub()) {
    request.filter.sender = request.connection->id();
    return &request.connection->hub();
  }
  request.fail(request.hub || request.connection ? stopped_error(operation, Errc::closed)
                                                 : empty_handle(operation, "worker or endpoint"));
  return nullptr;
}

/// Null if the handle is empty, or its connection has left the hub.
Hub* hub_of(const TagRequest& request) noexcept {
  return request.connection ? request.connection->find_hub() : request.hub.get();
}

Error stopped(const TagRequest& request, const char* operation, Errc why) {
  if (!request.connection) {
    return stopped_error(operation, why);
  }
  return request.connection->describe(fmt::format("{} from", operation), plain_error(why));
}

[[gnu::noinline]] void start_with_search(ReceiveRequest& receive) {
  if (Hub* at = hub_for(receive, "tag_recv")) {
    const Entry entry(at->loop());
    at->posted().number(receive);
    at->post(receive);
  }
}

/// Has a receive that nothing else competes with take its message straight from the link.
bool take_from_backlog(Hub& hub, ReceiveRequest& receive) {
  Connection* from = hub.backlogged;
  if (from == nullptr || !hub.posted().empty() ||
      (receive.connection && receive.connection.get() != from)) {
    return false;
  }
  if (from->take_message(receive)) [[likely]] {
    receive.arrival = hub.next_arrival();
    return true;
  }
  hub.backlogged = nullptr;
  return false;
}

}  // namespace

void ReceiveRequest::start() {
  Hub* at = hub_of(*this);
  const bool started = at != nullptr && at->loop().try_quickly([this, at] {
    if (at->is_shut_down() || !at->tagged().empty()) {
      return false;
    }
    if (take_from_backlog(*at, *this)) {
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
  Hub& at = *hub_of(*this);
  const Entry entry(at.loop());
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
  Hub* at = hub_of(*this);
  if (arrival != 0 && at != nullptr) {
    const Entry entry(at->loop());
    if (const Ref<Connection> from = at->find_keeper(info.sender)) {
      from->receiver().take_back(*this);
    }
    arrival = 0;
  }
}

void ProbeRequest::start() {
  if (Hub* at = hub_for(*this, "tag_probe")) {
    const Entry entry(at->loop());
    at->probe(*this);
  }
}

void ProbeRequest::stop(Errc why) {
  Hub& at = *hub_of(*this);
  const Entry entry(at.loop());
  if (!done()) {
    at.probes().remove(*this);
    at.fail(*this, stopped(*this, "tag_probe", why));
  }
}

Parcel* Hub::find_tagged(const TagFilter& filter) {
  UnexpectedMsg* found = tagged_.find(filter);
  if (found != nullptr && found->announced != nullptr && found->from->is_stalled() &&
      filter.sender == PeerId::none) [[unlikely]] {
    if (UnexpectedMsg* other = tagged_.find_unstalled(filter)) {
      found = other;
    }
  }
  return static_cast<Parcel*>(found);
}

Parcel* Hub::find_tagged(const TagRequest& request) {
  // A handle for the id `none` stands for no peer, and its filter would fit every peer.
  return request.connection && request.connection->is_anonymous() ? nullptr
                                                                  : find_tagged(request.filter);
}

void Hub::post(ReceiveRequest& receive) {
  Connection* sender = receive.connection.get();
  if (Parcel* parcel = find_tagged(receive)) {
    parcel->from->receiver().deliver(*parcel, receive);
  } else if (sender != nullptr && sender->has_ended()) [[unlikely]] {
    fail(receive, sender->describe("tag_recv from", sender->cause()));
  } else {
    posted_.insert(receive);
    if (sender != nullptr) {
      sender->tied_receives().push_back(receive);
    }
  }
}

void Hub::probe(ProbeRequest& probe) {
  Connection* sender = probe.connection.get();
  if (const Parcel* parcel = find_tagged(probe)) {
    finish(probe, parcel->info());
  } else if (sender != nullptr && sender->has_ended()) {
    fail(probe, sender->describe("tag_probe from", sender->cause()));
  } else {
    probes_.append(probe);
    if (sender != nullptr) {
      sender->tied_probes().push_back(probe);
    }
  }
}

std::optional<TagInfo> Hub::peek(const TagFilter& filter) {
  const Parcel* parcel = find_tagged(filter);
  return parcel != nullptr ? std::optional(parcel->info()) : std::nullopt;
}

void Hub::enqueue(Parcel& parcel) {
  tagged_.insert(parcel);
  while (TagRequest* probe = probes_.empty() ? nullptr : probes_.take(parcel.info())) {
    finish(*probe, parcel.info());
  }
}

void Hub::fail(TagRequest& request, Error error) {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  loop_->fail(request, std::move(error));
}

void Hub::fail_tied(Connection& connection) {
  letters_.fail_tied(connection);
  while (TagRequest* receive = connection.tied_receives().first()) {
    posted_.remove(*receive);
    fail(*receive, connection.describe("tag_recv from", connection.cause()));
  }
  while (TagRequest* probe = connection.tied_probes().first()) {
    probes_.remove(*probe);
    fail(*probe, connection.describe("tag_probe from", connection.cause()));
  }
}

}  // namespace verbline::detail
