#include "endpoint/tag/tag_matcher.hpp"

#include <utility>

#include "endpoint/connection.hpp"

namespace verbline::detail {

TagDesc* TagMatcher::find(const TagFilter& filter) {
  UnexpectedMsg* found = unexpected_.find(filter);
  if (found != nullptr && found->pending_rts != nullptr && found->from->is_stalled() &&
      filter.sender == PeerId::none) [[unlikely]] {
    if (UnexpectedMsg* other = unexpected_.find_unstalled(filter)) {
      found = other;
    }
  }
  return static_cast<TagDesc*>(found);
}

TagDesc* TagMatcher::find(const TagRequest& request) {
  // An endpoint with the id `none` has no peer, but its filter would match every peer.
  return request.connection && request.connection->is_anonymous() ? nullptr : find(request.filter);
}

void TagMatcher::post(ReceiveRequest& receive) {
  Connection* sender = receive.connection.get();
  if (TagDesc* desc = find(receive)) {
    desc->from->receiver().deliver(*desc, receive);
  } else if (sender != nullptr && sender->has_ended()) [[unlikely]] {
    fail(receive, sender->describe("tag_recv from", sender->cause()));
  } else {
    posted_.insert(receive);
    if (sender != nullptr) {
      sender->source_matched().receives.push_back(receive);
    }
  }
}

void TagMatcher::probe(ProbeRequest& probe) {
  Connection* sender = probe.connection.get();
  if (const TagDesc* desc = find(probe)) {
    finish(probe, desc->info());
  } else if (sender != nullptr && sender->has_ended()) {
    fail(probe, sender->describe("tag_probe from", sender->cause()));
  } else {
    probes_.append(probe);
    if (sender != nullptr) {
      sender->source_matched().probes.push_back(probe);
    }
  }
}

std::optional<TagInfo> TagMatcher::peek(const TagFilter& filter) {
  const TagDesc* desc = find(filter);
  return desc != nullptr ? std::optional(desc->info()) : std::nullopt;
}

std::size_t TagMatcher::discard(const TagFilter& filter) {
  std::size_t count = 0;
  while (UnexpectedMsg* message = unexpected_.find(filter)) {
    message->from->receiver().discard(*message);
    ++count;
  }
  return count;
}

void TagMatcher::add_unexpected(TagDesc& desc) {
  unexpected_.insert(desc);
  while (TagRequest* probe = probes_.empty() ? nullptr : probes_.take(desc.info())) {
    finish(*probe, desc.info());
  }
}

void TagMatcher::fail(TagRequest& request, Error error) {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  loop_->fail(request, std::move(error));
}

void TagMatcher::fail_source_matched(Connection& connection) {
  while (TagRequest* receive = connection.source_matched().receives.first()) {
    posted_.remove(*receive);
    fail(*receive, connection.describe("tag_recv from", connection.cause()));
  }
  while (TagRequest* probe = connection.source_matched().probes.first()) {
    probes_.remove(*probe);
    fail(*probe, connection.describe("tag_probe from", connection.cause()));
  }
}

void TagMatcher::shut_down() noexcept {
  posted_.drain(
      [&](TagRequest& receive) { fail(receive, stopped_error("tag_recv", Errc::closed)); });
  probes_.drain([&](TagRequest& probe) { fail(probe, stopped_error("tag_probe", Errc::closed)); });
}

}  // namespace verbline::detail
