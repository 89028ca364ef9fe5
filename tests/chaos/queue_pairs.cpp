#include <cstring>

#include "chaos/actor.hpp"
#include "support/traffic.hpp"

// Both ends of an actor's queue pairs. A card need not know that its peer is lost, so each meeting
// has a deadline.

namespace verbline::test {
namespace {

/// A card may be an emulated one.
std::chrono::milliseconds longest_meeting() { return is_verbs_run() ? 5s : 500ms; }

/// Another test's listener may have the port of an actor that was killed.
constexpr std::string_view key = "chaos";

Task<> host(QueueEnd& own) {
  const RemoteAddress memory = own.region.remote();
  std::memcpy(&own.bytes[8], &memory, sizeof memory);
  co_await own.pair.execute(WorkRequest::send(own.region.local(8, sizeof memory)));
  co_await take_stream_sends(own);
}

Task<> visit(Actor& actor, QueueEnd& own, SocketAddress address) {
  const Result<void> met = co_await as_result(own.pair.connect(address, {.key = key}));
  if (!met && met.error().code() == Errc::access_denied) {
    throw Error(Errc::unreachable, met.error().what());
  }
  met.value();
  RemoteAddress memory(0, 0);
  co_await own.pair.receive(own.region.local(8, sizeof memory));
  std::memcpy(&memory, &own.bytes[8], sizeof memory);
  Task<> requests =
      stream_requests(own, memory, rounds(static_cast<std::uint32_t>(actor.dice.below(10))));
  co_await std::move(requests);
}

}  // namespace

Task<> serve_queue_pairs(Actor& actor) {
  Listener listener = actor.worker.listen("127.0.0.1:0", {.key = key});
  actor.seat->port = listener.address().port();
  while (true) {
    QueueEnd own(actor.worker, stream_room);
    post_stream_receives(own);
    co_await listener.accept(own.pair);
    static_cast<void>(
        co_await actor.attempt(Deed::queue_pair, within(longest_meeting(), host(own))));
  }
}

Task<> call_with_queue_pairs(Actor& actor) {
  while (actor.is_playing()) {
    co_await sleep_for(actor.moment());
    if (const std::uint16_t port = actor.any_seat().port; port != 0) {
      QueueEnd own(actor.worker, stream_room);
      Task<> meeting = visit(actor, own, SocketAddress("127.0.0.1", port));
      static_cast<void>(
          co_await actor.attempt(Deed::queue_pair, within(longest_meeting(), std::move(meeting))));
    }
  }
}

}  // namespace verbline::test
