#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

TEST(ValueOf, CopiesExactlyOneObjectFromAnyAlignment) {
  const std::array<std::uint8_t, 6> bytes{9, 1, 2, 3, 4, 9};
  EXPECT_EQ(value_of<std::uint32_t>(bytes_of(bytes).subspan(1, 4)), 0x04030201U);
  EXPECT_TRUE(says(OUTCOME(value_of<std::uint32_t>(bytes_of(bytes))), Errc::invalid_argument,
                   "there are 6 bytes, and the type has 4"));
  EXPECT_EQ(OUTCOME(value_of<std::uint32_t>(Bytes())), Errc::invalid_argument);
}

TEST(BytesOf, TakesATemporaryView) {
  std::array<std::uint16_t, 4> numbers{};
  const MutableBytes tail = mutable_bytes_of(std::span(numbers).subspan(1));
  EXPECT_EQ(static_cast<void*>(tail.data()), &numbers[1]);
  EXPECT_EQ(tail.size(), 6U);
  EXPECT_EQ(bytes_of("abc").size(), 4U);
  EXPECT_EQ(bytes_of(std::string_view("abc")).size(), 3U);
}

// NOLINTBEGIN(cppcoreguidelines-avoid-capturing-lambda-coroutines): these calls make them safe.
TEST(CoroutineLambdas, KeepTheirCapturesUntilTheyEnd) {
  Node node;
  Scope scope(node);
  auto text = std::make_shared<std::string>("kept");
  const std::weak_ptr watch = text;
  std::string seen;
  scope.spawn([text = std::move(text), &seen]() -> Task<> {
    co_await yield();
    seen = *text;
  });
  EXPECT_FALSE(watch.expired());
  node.await(scope.join());
  EXPECT_EQ(seen, "kept");
  EXPECT_TRUE(watch.expired());

  const auto measure = [&seen]() -> Task<std::size_t> {
    co_await yield();
    co_return seen.size();
  };
  EXPECT_EQ(node.run(measure), 4U);
  EXPECT_EQ(node.polling(measure), 4U);
}
// NOLINTEND(cppcoreguidelines-avoid-capturing-lambda-coroutines)

class WhileConnected : public PairTest {
 protected:
  Exposed exposed{server, route(), small};
};
ON_ROUTES(WhileConnected, routes());

TEST_P(WhileConnected, GivesANoticeThatCameBeforeTheEnd) {
  auto first = server.start(while_connected(to_client, exposed.grant.next_notice()));
  const RemoteMemory memory = to_server.import(exposed.grant.descriptor());
  client.await(to_server.write(memory, 0, Bytes(), {.notify = 1}));
  client.await(to_server.write(memory, 0, Bytes(), {.notify = 2}));
  client.await(to_server.close());
  EXPECT_EQ(first.get().value, 1U);
  EXPECT_EQ(server.await(while_connected(to_client, exposed.grant.next_notice())).value, 2U);
  EXPECT_TRUE(says(server.outcome(while_connected(to_client, exposed.grant.next_notice())),
                   Errc::closed, "was closed"));
}

TEST_P(WhileConnected, FailsWhenThePeerIsLostAndLeavesTheConnectionAloneOtherwise) {
  EXPECT_EQ(server.outcome(while_connected(to_client, within(1ms, exposed.grant.next_notice()))),
            Errc::timed_out);
  EXPECT_EQ(server.outcome(while_connected(to_client, yield())), success);
  EXPECT_TRUE(works());
  auto wait = server.start(while_connected(to_client, exposed.grant.next_notice()));
  EXPECT_TRUE(wait.waits());
  to_server.abort();
  EXPECT_EQ(wait.outcome(), Errc::peer_lost);
}

TEST(Connecting, ByDescriptorRefusesAKey) {
  Node node;
  EXPECT_TRUE(says(OUTCOME(node.connect(node.address(), {.key = "secret"})), Errc::invalid_argument,
                   "a key is for a listener"));
}

}  // namespace
}  // namespace verbline::test
