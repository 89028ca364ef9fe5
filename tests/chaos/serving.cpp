#include <chrono>
#include <cstring>
#include <map>
#include <optional>
#include <thread>

#include "chaos/actor.hpp"
#include "chaos/leases.hpp"
#include "support/traffic.hpp"

// What an actor does for its callers, and how it checks them.

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

void note_received(Actor& actor, const Label& label) {
  EXPECT_TRUE(actor.board->ledger.note_received(label.connection, label.sequence))
      << "a message came twice";
}

/// `began` is when the receive did.
void check_message(Actor& actor, const TagInfo& info, Bytes buffer, Clock::time_point began) {
  EXPECT_TRUE(same(buffer.first(info.length), Label::of(info.tag).payload()));
  note_received(actor, Label::of(info.tag));
  // Otherwise the receive may first have had a part of a stalled sender's message.
  if (Clock::now() - began < 400ms) {
    EXPECT_TRUE(is_blank(buffer.subspan(info.length)));
  }
}

Task<> time_out(std::chrono::microseconds limit) { co_await within(limit, sleep_for(24h)); }

template <class A>
Task<> await_into(Actor& actor, Deed deed, A operation,
                  std::optional<Result<typename A::Value>>& slot) {
  slot.emplace(co_await as_result(std::move(operation)));
  *slot ? actor.board->tally(deed) : actor.judge(deed, slot->error());
}

/// Awaits a receive, and as often as not gives it up soon, in one of the ways that there are.
template <class A>
Task<Result<typename A::Value>> receive(Actor& actor, Deed deed, A operation) {
  const std::chrono::microseconds limit(actor.dice.size_up_to(3000));
  std::optional<Result<typename A::Value>> result;
  const std::size_t way = actor.dice.below(8);
  if (way < 2) {
    co_await await_into(actor, deed, within(limit, std::move(operation)), result);
  } else if (way == 2) {
    Scope destroyed(actor.worker);
    destroyed.spawn(await_into(actor, deed, std::move(operation), result));
    co_await sleep_for(limit);
  } else if (way == 3) {
    // This drops the value of a receive that has succeeded, too.
    static_cast<void>(co_await actor.await(deed, when_all(std::move(operation), time_out(limit))));
  } else {
    co_await await_into(actor, deed, std::move(operation), result);
  }
  if (!result || (!*result && result->error().code() == Errc::timed_out)) {
    actor.board->tally(Deed::receive_given_up);
    co_return Error(Errc::timed_out, "it was given up");
  }
  co_return *std::move(result);
}

Task<> receive_ordered(Actor& actor) {
  std::map<PeerId, std::uint64_t> next;
  const Tag kind = Label{.kind = Label::Kind::ordered}.tag();
  while (true) {
    const TagInfo probed = co_await actor.worker.tag_probe(kind, Label::kind_mask);
    const Loan loan(actor.quarantine, probed.length);
    Endpoint sender = actor.worker.endpoint(probed.sender);
    const Result<TagInfo> info =
        co_await receive(actor, Deed::receive, sender.tag_recv(probed.tag, loan.bytes()));
    if (info) {
      check_message(actor, *info, loan.bytes(), Clock::now());
      EXPECT_EQ(Label::of(info->tag).sequence, next[info->sender]++);
    }
  }
}

Task<> receive_loose(Actor& actor, Label::Kind kind) {
  const Tag tag = Label{.kind = kind}.tag();
  while (true) {
    const bool may_be_short = kind == Label::Kind::unsized && actor.dice.one_in(2);
    const Loan loan(actor.quarantine, may_be_short ? actor.any_size() : longest_payload);
    const auto parts = split_mutable(loan.bytes(), actor.dice.one_in(4) ? 3000 : longest_payload);
    const Clock::time_point began = Clock::now();
    const Result<TagInfo> info =
        co_await receive(actor, Deed::receive, actor.worker.tag_recv(tag, Label::kind_mask, parts));
    if (info) {
      check_message(actor, *info, loan.bytes(), began);
    } else if (info.error().code() == Errc::truncated) {
      EXPECT_GT(info.error().length(), loan.bytes().size());
      EXPECT_TRUE(Clock::now() - began >= 400ms || is_blank(loan.bytes()));
    }
  }
}

Task<> fetch(Actor& actor, ActiveMessage& message, Label label) {
  while (true) {
    const Loan loan(actor.quarantine, message.payload_size());
    const Result<void> fetched =
        co_await receive(actor, Deed::active_message, message.fetch(loan.bytes()));
    if (fetched) {
      EXPECT_TRUE(same(loan.bytes(), label.payload()));
      note_received(actor, label);
      const Tag tag = label.tag();
      // Two that waited here for each other's credit would wait for ever.
      static_cast<void>(co_await actor.await(
          Deed::active_message, within(actor.moment(), message.reply(answer_id, bytes_of(tag)))));
    }
    if (fetched || fetched.error().code() != Errc::timed_out) {
      co_return;
    }
  }
}

Task<> serve_call(Actor& actor, LeasedGrants& grants, ActiveMessage request) {
  ++actor.guests;
  Task<> service = request.id() == lease_id ? grants.serve(std::move(request))
                                            : answer_call(actor, std::move(request));
  co_await std::move(service);
  --actor.guests;
}

Task<> receive_active(Actor& actor, LeasedGrants& grants) {
  Scope calls(actor.worker);
  while (true) {
    Result<ActiveMessage> message =
        co_await receive(actor, Deed::active_message, actor.worker.am_recv());
    if (!message) {
      continue;
    }
    // A response that came here would have the id of its call.
    EXPECT_EQ(message->is_call(), message->id() == echo_id || message->id() == lease_id);
    if (message->is_call()) {
      calls.spawn(serve_call(actor, grants, std::move(message).value()));
      continue;
    }
    Tag tag = 0;
    std::memcpy(&tag, message->header().data(), sizeof tag);
    EXPECT_TRUE(same(message->header(), bytes_of(tag)));
    if (message->id() == answer_id) {
      continue;
    }
    if (actor.dice.one_in(8)) {
      note_received(actor, Label::of(tag));
    } else {
      co_await fetch(actor, *message, Label::of(tag));
    }
  }
}

Task<> read_stream(Actor& actor, Endpoint& peer) {
  for (std::uint64_t position = 0;;) {
    const Loan loan(actor.quarantine, 1 + actor.any_size());
    const Result<std::size_t> count =
        co_await receive(actor, Deed::stream, peer.stream_recv_some(loan.bytes()));
    if (count ? *count == 0 : count.error().code() != Errc::timed_out) {
      co_return;
    }
    const std::size_t size = count ? *count : 0;
    EXPECT_TRUE(same(loan.bytes().first(size), content(position, size)));
    position += size;
  }
}

Task<> attend(Actor& actor, Endpoint peer) {
  ++actor.guests;
  const std::chrono::microseconds welcome = actor.dice.one_in(8) ? actor.moment() : 24h;
  static_cast<void>(co_await actor.await(
      Deed::close, within(welcome, when_all(read_stream(actor, peer), peer.until_closed()))));
  --actor.guests;
}

void check_notice(const Notice& notice, Bytes memory, std::uint64_t origin) {
  EXPECT_TRUE(
      holds_content(memory.subspan(notice.value, notice.length), origin + notice.value, false));
}

}  // namespace

Task<> serve_messages(Actor& actor) {
  LeasedGrants grants(actor);
  Scope tasks(actor.worker);
  tasks.spawn(receive_ordered(actor));
  for (int count = 0; count < 2; ++count) {
    tasks.spawn(receive_loose(actor, Label::Kind::loose));
    tasks.spawn(receive_active(actor, grants));
  }
  tasks.spawn(receive_loose(actor, Label::Kind::unsized));
  actor.seat->address.post(actor.worker.address());
  while (true) {
    Endpoint peer = co_await actor.worker.accept();
    tasks.spawn(attend(actor, std::move(peer)));
    if (actor.dice.one_in(16)) {
      // Long enough for the agent to take over.
      std::this_thread::sleep_for(actor.moment());
    }
  }
}

Task<> serve_memory(Actor& actor, Backing backing) {
  constexpr std::size_t size = granted_size + (2 * guard_size);
  Buffer own(backing == Backing::registered ? size : 0);
  const Context& context = actor.worker.context();
  const Region region = own.empty() ? context.allocate(size) : context.register_memory(own);
  const MutableBytes memory = region.bytes().subspan(guard_size, granted_size);
  while (true) {
    fill_blank(region.bytes());
    Grant grant = actor.worker.grant(
        region, every_right,
        {.offset = guard_size, .size = granted_size, .strict = backing == Backing::strict});
    const std::uint64_t origin = origin_of(grant.descriptor());
    actor.seat->grants.at(static_cast<std::size_t>(backing)).post(grant.descriptor());

    const auto end = Clock::now() + (1ms * actor.dice.below(400));
    while (Clock::now() < end) {
      const Result<Notice> notice =
          co_await actor.await(Deed::notice, within(end, grant.next_notice()));
      if (notice) {
        check_notice(*notice, memory, origin);
      }
    }
    for (bool revoked = false; !revoked;) {
      const Result<void> result = co_await actor.attempt(Deed::revoke, grant.revoke());
      revoked = static_cast<bool>(result);
    }
    // The first word is the counter.
    EXPECT_TRUE(holds_content(memory.subspan(8), origin + 8, true));
    EXPECT_TRUE(is_blank(region.bytes().first(guard_size)));
    EXPECT_TRUE(is_blank(region.bytes().last(guard_size)));
    fill_poison(memory);
    co_await sleep_for(actor.moment());
    EXPECT_TRUE(is_poison(memory));
  }
}

}  // namespace verbline::test
