#include <cstdio>
#include <string>

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

class Serving : public PairTest {
 protected:
  static constexpr Access all = Access::read | Access::write | Access::atomic;

  static AccessCounters total(const GrantCounters& counters) {
    AccessCounters sum = counters.served;
    return sum += counters.reported;
  }

  Exposed target{server, route(), mib, all, {.name = "pool"}};
  RemoteMemory memory = to_server.import(target.grant.descriptor());
  Buffer data = pattern(mib);
};
ON_ROUTES(Serving, memory_routes());

TEST_P(Serving, IsCountedForEachGrantAndPeer) {
  Exposed other(server, route(), small);
  const RemoteMemory other_memory = to_server.import(other.grant.descriptor());
  Lease lease = target.grant.lease(to_client, ByteRange{0, kib}, Access::read);
  settle();
  const RemoteMemory leased = to_server.leased_memory(lease.key());
  for (const std::size_t size : {std::size_t{8}, std::size_t{8}, small, mib}) {
    client.await(to_server.write(memory, 0, Bytes(data).first(size)));
  }
  client.await(to_server.read(memory, 0, MutableBytes(data).first(100)));
  client.await(to_server.read(leased, 0, MutableBytes(data).first(kib)));
  client.await(to_server.fetch_add(memory, 0, 1));
  client.await(to_server.write(other_memory, 0, Bytes(data).first(small)));
  EXPECT_EQ(client.outcome(to_server.write(memory, 1, data)), Errc::access_denied);
  lease.revoke();
  EXPECT_EQ(client.outcome(to_server.read(leased, 0, MutableBytes(data).first(1))),
            Errc::access_denied);
  client.await(to_server.close());

  const AccessCounters expected{
      .bytes_read = 100 + kib, .bytes_written = 16 + small + mib, .atomics = 1, .refusals = 2};
  const GrantCounters counters = target.grant.counters();
  EXPECT_EQ(total(counters), expected);
  EXPECT_EQ(counters.served.bytes_written,
            route().path() == AccessPath::framed ? expected.bytes_written : 0);
  EXPECT_EQ(total(other.grant.counters()), (AccessCounters{.bytes_written = small}));
  const EndpointCounters peer = to_client.counters();
  EXPECT_EQ(peer.served_bytes_read + peer.reported_bytes_read, expected.bytes_read);
  EXPECT_EQ(peer.served_bytes_written + peer.reported_bytes_written,
            expected.bytes_written + small);
  EXPECT_EQ(peer.served_atomics + peer.reported_atomics, 1U);
  EXPECT_EQ(peer.peer_accesses_denied + peer.reported_refusals, 2U);
}

TEST_P(Serving, IsCountedWhileTheConnectionStaysOpen) {
  for (std::uint64_t round = 1; round <= 2; ++round) {
    client.await(to_server.write(memory, 0, Bytes(data).first(8)));
    client.await(to_server.write(memory, 0, Bytes(data).first(8)));
    drive_until([&] { return total(target.grant.counters()).bytes_written == 16 * round; });
  }
  EXPECT_EQ(to_server.counters().writes, 4U);
}

TEST_P(Serving, ShowsWhatIsOpenAndTheUseOfTheBudget) {
  Exposed revoked(server, route(), small);
  server.await(revoked.grant.revoke());
  const Lease open = target.grant.lease(to_client, ByteRange{0, kib}, Access::read);
  static_cast<void>(target.grant.lease(to_client, ByteRange{0, kib}, Access::read));
  client.await(to_server.tag_send(1, Bytes(data).first(kib)));
  server.await(server.tag_probe(1));

  const WorkerMetrics metrics = server.metrics();
  EXPECT_EQ(metrics.unmatched_budget, WorkerOptions().unmatched_budget);
  EXPECT_GT(metrics.unmatched_bytes, kib);
  EXPECT_EQ(metrics.open_leases, 1U);
  ASSERT_EQ(metrics.grants.size(), 1U);
  EXPECT_EQ(metrics.open_grants, 1U);
  EXPECT_EQ(metrics.grants[0].name, "pool");
  EXPECT_EQ(metrics.grants[0].counters.leases_made, 2U);
  ASSERT_EQ(metrics.peers.size(), 1U);
  EXPECT_EQ(metrics.peers[0].name, to_client.name());
  EXPECT_EQ(metrics.peers[0].open_leases, 1U);
  EXPECT_EQ(metrics.peers[0].counters.bytes_received, kib);
}

/// Two workers, with text that would break the format if it were not escaped.
std::string awkward_text() {
  const std::string name = "a\"} 1\nverbline_fake{x=\"\\\xff";
  WorkerMetrics first{.worker_id = 1, .counters = {}, .peers = {}, .grants = {}};
  first.peers.push_back({.id = PeerId{7}, .name = name, .counters = {.bytes_sent = 12}});
  first.grants.push_back(
      {.id = 3, .name = name, .counters = {.served = {.refusals = 5}, .reported = {}}});
  WorkerMetrics second = first;
  second.worker_id = 2;
  return to_prometheus(std::vector{first, second});
}

TEST(Prometheus, TextEscapesNames) {
  const std::string text = awkward_text();
  const std::string name = R"(name="a\"} 1\\x0averbline_fake{x=\"\\\\xff")";
  EXPECT_TRUE(
      mentions(text, "\nverbline_peer_sent_bytes_total{worker=\"0000000000000002\",peer=\"7\"," +
                         name + ",transport=\"shm\"} 12\n"));
  EXPECT_TRUE(mentions(
      text, "\nverbline_grant_served_refusals_total{worker=\"0000000000000001\",grant=\"3\"," +
                name + "} 5\n"));
  EXPECT_EQ(text.find("\nverbline_fake"), std::string::npos);
}

TEST(Prometheus, TextIsAcceptedByPromtool) {
  const std::string text = awkward_text();
  // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor): the command is fixed.
  std::FILE* promtool = ::popen("promtool check metrics", "w");
  ASSERT_NE(promtool, nullptr);
  EXPECT_EQ(std::fwrite(text.data(), 1, text.size(), promtool), text.size());
  EXPECT_EQ(::pclose(promtool), 0) << "promtool must be on PATH; ./dev test installs it";
}

}  // namespace
}  // namespace verbline::test
