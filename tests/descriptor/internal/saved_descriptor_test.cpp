#include <fstream>
#include <string>

#include "descriptor/transport_bits.hpp"
#include "support/fixture.hpp"
#include "support/saved_formats.hpp"

// The descriptors of tests/formats.

namespace verbline::test {
namespace {

using detail::DescriptorData;
using detail::IpAddress;
using detail::transports_from_bits;

detail::WorkerAddress worker_at(std::uint64_t id, std::uint16_t port) {
  return {.worker_id = id,
          .network_id = saved_network,
          .transports = transports_from_bits(3),
          .addresses = {loopback(port)}};
}

detail::WorkerAddress worker_with_card() {
  return {.worker_id = 0x1122'3344'5566'7788,
          .network_id = 0x99aa'bbcc'ddee'ff00,
          .transports = Transport::verbs,
          .addresses = {}};
}

detail::PortAddress card_port() {
  return {
      .gid = sixteen("00000000000000000000ffff7f000001"), .lid = 7, .mtu = 1024, .read_depth = 16};
}

void expect_saved(const std::string& name, const DescriptorData& expected) {
  std::string token;
  std::ifstream(path_of(name)) >> token;
  EXPECT_TRUE(detail::decode_payload(detail::read_token(token)) == expected)
      << name << " reads as\n"
      << Descriptor::parse(token).describe();
  // Earlier releases must read what this one writes, too.
  EXPECT_EQ(Descriptor::load(path_of(name)).token(), token) << name;
}

TEST(SavedDescriptors, OfWorkersKeepEveryField) {
  expect_saved("worker", {.kind = Descriptor::Kind::worker,
                          .worker = worker_at(grants_owner, 42825),
                          .secret = sixteen("e258ad461febce3553ccc5f795753a16")});

  detail::WorkerAddress worker = worker_with_card();
  worker.transports = transports_from_bits(7);
  worker.addresses = {loopback(7000), loopback(7001, IpAddress::Family::v6)};
  worker.addresses.back().scope = 1;
  expect_saved("verbs_worker", {.kind = Descriptor::Kind::worker,
                                .worker = worker,
                                .secret = sixteen("f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff")});
}

TEST(SavedDescriptors, OfGrantsKeepEveryField) {
  expect_saved("grant", {.kind = Descriptor::Kind::grant,
                         .worker = worker_at(grants_owner, 42825),
                         .secret = sixteen("3312ef3c3367e3ecdb9abb1e9be3c0f8"),
                         .grant_id = 1,
                         .size = 4096,
                         .access = Access::read | Access::write | Access::atomic,
                         .allow_messages = true});
  expect_saved("strict_grant", {.kind = Descriptor::Kind::grant,
                                .worker = worker_at(grants_owner, 42825),
                                .secret = sixteen("70ae531e119f31fcc0f28200634f4f7e"),
                                .grant_id = 2,
                                .size = 512,
                                .access = Access::read,
                                .strict = true});
}

TEST(SavedDescriptors, OfQueuePairsKeepEveryField) {
  expect_saved("queue_pair", {.kind = Descriptor::Kind::queue_pair,
                              .worker = worker_at(queues_owner, 40827),
                              .secret = sixteen("7317c64068ba7741516bf40088a54149"),
                              .queue_pair = 0x58'dcc2,
                              .psn = 0xdb'9791});
  expect_saved("card_queue_pair", {.kind = Descriptor::Kind::queue_pair,
                                   .worker = worker_with_card(),
                                   .queue_pair = 0x11,
                                   .psn = 0xab'cdef,
                                   .hw_port = card_port()});
}

TEST(SavedDescriptors, OfDcTargetsKeepEveryField) {
  expect_saved("dc_target", {.kind = Descriptor::Kind::dc_target,
                             .worker = worker_at(queues_owner, 40827),
                             .secret = sixteen("8debd9e68ddf257ae5da949a5efb0b4c"),
                             .queue_pair = 0x58'dcc3,
                             .dc_key = 0x0123'4567'89ab'cdef});
  expect_saved("card_dc_target", {.kind = Descriptor::Kind::dc_target,
                                  .worker = worker_with_card(),
                                  .queue_pair = 0x1234,
                                  .hw_port = card_port(),
                                  .dc_key = 0xfedc'ba98'7654'3210});
}

}  // namespace
}  // namespace verbline::test
