#include <memory>
#include <utility>

#include "base/copy.hpp"
#include "protocol/hub.hpp"

// The way of an `am_recv` or a `fetch` through the hub.

namespace verbline::detail {
namespace {

void start_tied(ActiveReceiveRequest& receive) {
  Connection& sender = *receive.connection;
  if (sender.is_foreign()) {
    receive.fail(sender.describe(
        "am_recv from",
        Error(Errc::unsupported, "UCX need not name a message's sender; ask the worker instead")));
  } else if (!sender.has_hub()) {
    receive.fail(stopped_error("am_recv", Errc::closed));
  } else {
    receive.hub = Ref(sender.hub());
    const Entry entry(sender.hub().loop());
    sender.hub().letters().post(receive, sender);
    sender.hub().budget().announcements().retry_awaited();
  }
}

[[gnu::noinline]] void start_with_search(ActiveReceiveRequest& receive) {
  if (receive.connection) {
    start_tied(receive);
  } else if (!receive.hub) {
    receive.fail(empty_handle("am_recv", "worker or endpoint"));
  } else if (receive.hub->is_shut_down()) {
    receive.fail(stopped_error("am_recv", Errc::closed));
  } else {
    const Entry entry(receive.hub->loop());
    receive.hub->letters().post(receive);
    receive.hub->budget().announcements().retry_awaited();
  }
}

/// Has a receive that nothing else competes with take its message straight from the link, if that
/// is a short one like the last to be left there.
bool take_from_backlog(Hub& hub, ActiveReceiveRequest& receive) {
  Connection* from = hub.backlogged;
  if (from == nullptr || hub.is_shut_down()) {
    return false;
  }
  const FramePattern& pattern = from->receiver().paused_active();
  const ActiveWord word(pattern.word);
  if (!hub.letters().is_next_for(receive, word.id, from->letter_boxes())) {
    return false;
  }
  Letter& letter = hub.letters().spare(hub);
  const Taken taken = from->take_frame(pattern, letter.room());
  if (taken.size == Taken::nothing) {
    return false;
  }
  hub.letters().use_spare();
  letter.label(from->id(), word.id, hub.next_arrival(), taken.size, word.header_size);
  letter.share_in_hub = std::move(receive.hub);
  receive.letter = Ref(letter);
  return true;
}

}  // namespace

void ActiveReceiveRequest::start() {
  Hub* at = hub.get();
  if (at != nullptr &&
      at->loop().try_quickly([this, at] { return take_from_backlog(*at, *this); })) {
    finish_at_once();
  } else {
    start_with_search(*this);
  }
}

void ActiveReceiveRequest::stop(Errc why) {
  const Entry entry(hub->loop());
  if (!done()) {
    unlink();
    fail(connection ? connection->describe("am_recv from", plain_error(why))
                    : stopped_error("am_recv", why));
  }
}

void ActiveReceiveRequest::restore() {
  if (const Ref<Letter> unwanted = std::move(letter)) {
    Hub& at = *unwanted->hub;
    const Entry entry(at.loop());
    if (const Ref<Connection> from = at.find_keeper(unwanted->sender)) {
      from->receiver().take_back(*unwanted);
    }
  }
}

void ActiveReceiveRequest::share_hub() noexcept { letter->share_in_hub = std::move(hub); }

void FetchRequest::start() {
  if (letter->payload_size > data.one.size()) {
    fail(Error(Errc::truncated,
               fmt::format("fetch: a payload of {} bytes does not fit in {} bytes",
                           letter->payload_size, data.one.size()),
               letter->sender, letter->payload_size));
  } else if (!letter->is_announced()) {
    copy_bytes(data.one.data(), letter->bytes().last(letter->payload_size));
    finish_at_once();
  } else if (letter->fetched != nullptr) {
    copy_bytes(data.one.data(), {letter->fetched.get(), letter->payload_size});
    finish_at_once();
  } else if (std::exchange(letter->is_settled, true)) {
    fail(Error(Errc::invalid_argument, "fetch: the payload has been fetched or declined already"));
  } else {
    has_claimed_payload = true;
    const Entry entry(hub->loop());
    if (Connection* from = letter->connection()) {
      from->receiver().fetch(*letter, *this);
    } else {
      fail(Error(hub->is_shut_down() ? Errc::closed : Errc::peer_lost,
                 "fetch: the connection of its sender has ended", letter->sender));
    }
  }
}

void FetchRequest::stop(Errc why) {
  ReceiveRequest::stop(why);
  if (failed()) {
    restore();
  }
}

void FetchRequest::restore() {
  if (!std::exchange(has_claimed_payload, false)) {
    return;
  }
  if (arrival == 0) {
    // A payload that is gone gives its own error to the next fetch.
    letter->is_settled = false;
  } else {
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    letter->fetched = std::make_unique_for_overwrite<std::byte[]>(letter->payload_size);
    copy_bytes(letter->fetched.get(), data.one.first(letter->payload_size));
  }
}

}  // namespace verbline::detail
