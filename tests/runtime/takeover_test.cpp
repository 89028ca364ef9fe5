#include <atomic>
#include <memory>
#include <mutex>
#include <random>
#include <thread>

#include "support/traffic.hpp"

// A target that comes and goes, with peers that keep it busy. It is most telling under TSan.

namespace verbline::test {
namespace {

class HandOver : public RouteTest {
 protected:
  static constexpr Tag expendable = 99;

  /// The target's side of one peer.
  struct Guest {
    Guest(HandOver& test, Tag tag)
        : memory(test.target, route(), stream_room, every_right, {.allow_messages = true}),
          end(test.target, stream_room),
          messages(test.target.start(take_stream_messages(test.target, tag))),
          sends(test.target.start(take_stream_sends(end))),
          thread([&test, tag](Channel& line) { test.be_peer(line, tag); }) {
      post_stream_receives(end);
      end.connect(thread);
      thread.tell(memory.grant.descriptor());
      thread.hear();
    }

    Exposed memory;
    QueueEnd end;
    Pending<std::uint32_t> messages;
    Pending<std::uint32_t> sends;
    PeerThread thread;
  };

  void be_peer(Channel& line, Tag tag) {
    Node own(options());
    QueueEnd end(own, stream_room);
    const RemoteAddress memory = end.connect(line);
    const Descriptor grant = line.hear_descriptor();
    Endpoint peer = own.await(own.connect(grant));
    const More more = [this](std::uint32_t round) { return round == 0 || !over; };
    auto offers = own.start(offer_expendables(peer));
    std::array streams{own.start(stream_transfers(peer, peer.import(grant), more)),
                       own.start(stream_requests(end, memory, more)),
                       own.start(stream_messages(peer, tag, more)), own.start(come_and_go(own))};
    line.tell();
    for (Pending<void>& stream : streams) {
      EXPECT_EQ(stream.outcome(), success);
    }
    offers.cancel();
    EXPECT_TRUE(is_one_of(offers.outcome(), {success, Errc::cancelled}));
    own.await(peer.flush());
  }

  Task<> offer_expendables(Endpoint& peer) {
    for (std::uint32_t round = 0; !over; ++round) {
      const Buffer data = pattern(size_of_round(round));
      const Result<void> sent = co_await as_result(peer.tag_send_sync(expendable, data));
      if (!sent && sent.code() != Errc::aborted) {
        sent.value();
      }
    }
  }

  /// Connects by whichever grant is the latest, writes to it, and leaves in one way or the other.
  Task<> come_and_go(Worker& own) {
    for (std::uint32_t round = 0; !over; ++round) {
      const Result<void> visited = co_await as_result(write_once(own, round));
      if (!visited && visited.code() != Errc::access_denied) {
        visited.value();
      }
    }
  }

  Task<> write_once(Worker& own, std::uint32_t round) {
    const Descriptor grant = latest();
    const Buffer data = pattern(size_of_round(round));
    Endpoint peer = co_await own.connect(grant);
    const RemoteMemory memory = peer.import(grant);
    co_await peer.write(memory, 0, data);
    if (round % 2 == 0) {
      co_await peer.close();
    }
  }

  Descriptor latest(const std::optional<Descriptor>& replacement = {}) {
    const std::scoped_lock lock(mutex);
    return published = replacement.value_or(published);
  }

  Node target{options(), {}, Helped::by_agent};
  std::unique_ptr<Exposed> fleeting = std::make_unique<Exposed>(target, route(), longest_round);
  std::mutex mutex;
  Descriptor published = fleeting->grant.descriptor();
  std::atomic<bool> over = false;
};
ON_ROUTES(HandOver, memory_routes());

TEST_P(HandOver, LosesNothingWhileTheTargetComesAndGoes) {
  std::mt19937 random(1);
  const auto pause = [&] { std::this_thread::sleep_for(random() % 15'000 * 1us); };
  std::array guests{Guest(*this, 1), Guest(*this, 2)};
  Buffer buffer(longest_round);
  for (int round = 0; round < effort(15, 500) && !HasFailure(); ++round) {
    auto receive = target.start(target.tag_recv(expendable, buffer));
    step(static_cast<int>(random() % 4));
    pause();
    receive.cancel();
    EXPECT_TRUE(is_one_of(receive.outcome(), {success, Errc::cancelled}));
    if (receive.outcome() == success) {
      const std::size_t length = receive.get().length;
      EXPECT_TRUE(same(Bytes(buffer).first(length), pattern(length)));
    }
    fill_blank(buffer);

    const auto revoked =
        std::exchange(fleeting, std::make_unique<Exposed>(target, route(), longest_round));
    target.await(revoked->grant.revoke());
    fill_blank(revoked->bytes);
    latest(fleeting->grant.descriptor());
    target.run(sleep_for(random() % 2000 * 1us));
    static_cast<void>(round % 2 == 0 && target.arm());
    pause();
    EXPECT_TRUE(is_blank(buffer));
    EXPECT_TRUE(is_blank(revoked->bytes));
  }
  over = true;
  for (Guest& guest : guests) {
    guest.thread.join();
    EXPECT_GT(guest.messages.get(), 0U);
    const std::uint32_t sends = guest.sends.get();
    EXPECT_EQ(sends, word_in(guest.end.bytes));
  }
}

}  // namespace
}  // namespace verbline::test
