#include <string>
#include <vector>

#include "descriptor/descriptor_data.hpp"
#include "descriptor/payload.hpp"
#include "descriptor/token.hpp"
#include "support/fixture.hpp"

// The format that docs/descriptors.md specifies, and descriptors that are well formed but untrue.

namespace verbline::test {
namespace {

using detail::data_of;
using detail::DescriptorData;
using detail::IpAddress;

/// Stored descriptors must stay readable, so this never changes.
constexpr std::string_view example =
    "vl1-144-0a0h248h0000000000h2400000000003g88000820c20a1g7104gm2rc1m70z0rj6csg00000000000g"
    "00000000001g2086b0dqy0000411cp8v00000000000000000000000004000000-pp3ec52t4m3rh9s8";

Buffer with_tail(Buffer payload, std::initializer_list<unsigned char> tail) {
  for (const unsigned char byte : tail) {
    payload.push_back(std::byte{byte});
  }
  return payload;
}

Descriptor parse(const Buffer& payload) { return Descriptor::parse(detail::make_token(payload)); }

TEST(DescriptorFormat, ExampleOfTheSpecificationIsReadAndWrittenExactly) {
  const Descriptor descriptor = Descriptor::parse(example);
  EXPECT_EQ(descriptor.describe(),
            "kind: grant\nsize: 4096 bytes\naccess: read, write\nstrict: yes\nmessages: no\n"
            "grant: 0000000000003333\nworker: 0000000000001111\nnetwork: 0000000000002222\n"
            "transports: shm,tcp\naddress: 127.0.0.1:7000\naddress: [::1]:7001\n");
  EXPECT_EQ(detail::data_of(descriptor).secret.back(), std::byte{15});
  EXPECT_EQ(descriptor.token(), example);
}

TEST(DescriptorFormat, AdvertisedAddressIsReadAndWrittenAsSpecified) {
  const Buffer plain = detail::encode_payload(data_of(Descriptor::parse(example)));
  const Buffer payload = with_tail(plain, {0x03, 6, 0x37, 0x75, 3, 'a', '.', 'b'});
  EXPECT_TRUE(mentions(parse(payload).describe(), "advertised: a.b:30007\n"));
  EXPECT_EQ(detail::encode_payload(data_of(parse(payload))), payload);
  EXPECT_EQ(parse(with_tail(plain, {0x03, 5, 0x37, 0x75, 2, 'a', 0x1b})).token(), example);
}

TEST(DescriptorFormat, QueuePairIsReadAndWrittenAsSpecified) {
  const Buffer worker =
      with_tail({}, {3, 0x81, 17, 0x11, 0x11, 0, 0, 0, 0, 0, 0, 0x22, 0x22, 0, 0, 0, 0, 0, 0, 1});
  const Buffer payload =
      with_tail(with_tail(worker, {0x82, 16, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}),
                {0x84, 8, 0x56, 0x34, 0x12, 0, 0xef, 0xcd, 0xab, 0});
  const Descriptor descriptor = parse(payload);
  EXPECT_EQ(descriptor.describe(),
            "kind: queue pair\nnumber: 0x123456\nworker: 0000000000001111\n"
            "network: 0000000000002222\ntransports: shm\n");
  EXPECT_EQ(detail::data_of(descriptor).psn, 0xabcdefU);
  EXPECT_EQ(detail::encode_payload(detail::data_of(descriptor)), payload);

  const Buffer on_card = with_tail(payload, {0x85, 24,  0, 0, 0, 0, 0, 0, 0, 0,  0, 0, 0xff,
                                             0xff, 192, 0, 2, 1, 7, 0, 0, 4, 16, 0, 0, 0});
  EXPECT_TRUE(mentions(parse(on_card).describe(), "gid: ::ffff:192.0.2.1\nlid: 7\nmtu: 1024\n"));
  EXPECT_EQ(data_of(parse(on_card)).hw_port->read_depth, 16U);
  EXPECT_EQ(detail::encode_payload(data_of(parse(on_card))), on_card);
}

TEST(DescriptorFormat, DcTargetIsReadAndWrittenAsSpecified) {
  const Buffer worker =
      with_tail({}, {4, 0x81, 17, 0x11, 0x11, 0, 0, 0, 0, 0, 0, 0x22, 0x22, 0, 0, 0, 0, 0, 0, 1});
  const Buffer keyless =
      with_tail(with_tail(worker, {0x82, 16, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}),
                {0x84, 8, 0x56, 0x34, 0x12, 0, 0, 0, 0, 0});
  const Buffer payload = with_tail(keyless, {0x86, 8, 1, 2, 3, 4, 5, 6, 7, 8});
  const DcAddress address(parse(payload));
  EXPECT_EQ(address.descriptor().describe(),
            "kind: DC target\nnumber: 0x123456\nworker: 0000000000001111\n"
            "network: 0000000000002222\ntransports: shm\n");
  EXPECT_EQ(address.key(), 0x0807'0605'0403'0201U);
  EXPECT_EQ(detail::encode_payload(detail::data_of(address.descriptor())), payload);
  EXPECT_TRUE(says(OUTCOME(parse(keyless)), Errc::bad_descriptor, "malformed"));
}

TEST(DescriptorFormat, PayloadOfEveryLengthSurvivesTheToken) {
  for (std::size_t size = 0; size < 100; ++size) {
    ASSERT_EQ(detail::read_token(detail::make_token(pattern(size))), pattern(size));
  }
}

TEST(DescriptorFormat, LaterVersionsMayAddOptionalRecordsAndFields) {
  const Buffer payload = detail::read_token(example);
  EXPECT_EQ(parse(with_tail(payload, {0x7f, 2, 1, 2, 0x7f, 0})), parse(payload));
  const Descriptor longer = parse(with_tail(payload, {0x01, 8, 80, 0, 127, 0, 0, 1, 9, 9}));
  EXPECT_TRUE(mentions(longer.describe(), "address: 127.0.0.1:80\n"));
}

TEST(DescriptorFormat, UnknownKindOrEssentialRecordIsOfANewerVersion) {
  Buffer payload = detail::read_token(example);
  EXPECT_TRUE(says(OUTCOME(parse(with_tail(payload, {0xff, 0}))), Errc::version_mismatch, "newer"));
  payload[0] = std::byte{5};
  EXPECT_TRUE(says(OUTCOME(parse(payload)), Errc::version_mismatch, "newer"));
}

TEST(DescriptorFormat, MalformedPayloadIsRefusedThoughItsChecksumHolds) {
  const Buffer payload = detail::read_token(example);
  DescriptorData bare = data_of(parse(payload));
  bare.worker.addresses.clear();
  const Buffer essentials = detail::encode_payload(bare);
  std::vector<Buffer> payloads{with_tail(payload, {0x01, 3, 1, 2, 3}), with_tail(payload, {0x7f}),
                               with_tail(payload, {0x7f, 200, 1})};
  for (auto end = essentials.begin(); end != essentials.end(); ++end) {
    payloads.emplace_back(essentials.begin(), end);
  }
  Buffer& repeated = payloads.emplace_back(payload);
  repeated.insert(repeated.end(), essentials.begin() + 1, essentials.end());
  payloads.emplace_back(payload)[0] = std::byte{1};
  payloads.emplace_back(payload)[0] = std::byte{3};
  for (const Buffer& each : payloads) {
    EXPECT_TRUE(says(OUTCOME(parse(each)), Errc::bad_descriptor, "malformed")) << each.size();
  }
}

TEST(DescriptorFormat, AddressesPastTheLimitAreDropped) {
  DescriptorData data = data_of(Descriptor::parse(example));
  data.worker.addresses.resize(1000, IpAddress::loopback(IpAddress::Family::v4));
  EXPECT_EQ(data_of(parse(detail::encode_payload(data))).worker.addresses.size(),
            detail::WorkerAddress::max_addresses);
}

class UntrueDescriptors : public PairTest {
 protected:
  Outcome write(const DescriptorData& data, std::uint64_t offset = 0) {
    return client.outcome(
        to_server.write(to_server.import(detail::make_descriptor(data)), offset, pattern(1)));
  }
  Outcome connect(const DescriptorData& data) {
    return client.outcome(client.connect(detail::make_descriptor(data)));
  }

  static DescriptorData data_of(const Exposed& exposed) {
    return detail::data_of(exposed.grant.descriptor());
  }
};
ON_ROUTES(UntrueDescriptors, memory_routes());

TEST_P(UntrueDescriptors, ClaimOfMoreRightsOrBytesIsRefused) {
  const Exposed readable(server, route(), small, Access::read);
  DescriptorData more_rights = data_of(readable);
  more_rights.access = Access::read | Access::write;
  EXPECT_EQ(write(more_rights), Errc::access_denied);

  const Exposed part(server, route(), 2 * small, Access::write, {.size = small});
  DescriptorData more_bytes = data_of(part);
  more_bytes.size = 2 * small;
  EXPECT_EQ(write(more_bytes, small), Errc::access_denied);
  EXPECT_TRUE(is_blank(readable.bytes));
  EXPECT_TRUE(is_blank(part.bytes));
}

TEST_P(UntrueDescriptors, ClaimThatMessagesAreAllowedDeliversNone) {
  const Exposed mute(server, route(), small);
  DescriptorData data = data_of(mute);
  data.allow_messages = true;
  Endpoint holder = client.await(client.connect(detail::make_descriptor(data)));
  EXPECT_NE(client.outcome(holder.tag_send_sync(1, Bytes())), success);
  EXPECT_FALSE(server.try_tag_probe(1));
}

TEST_P(UntrueDescriptors, GrantsSecretOpensThatGrantAlone) {
  const Exposed first(server, route(), small);
  const Exposed second(server, route(), small);
  DescriptorData other_grant = data_of(second);
  DescriptorData worker = detail::data_of(server.address());
  other_grant.secret = worker.secret = data_of(first).secret;
  EXPECT_EQ(write(other_grant), Errc::access_denied);
  EXPECT_EQ(connect(other_grant), Errc::access_denied);
  EXPECT_EQ(connect(worker), Errc::access_denied);
  EXPECT_TRUE(is_blank(second.bytes));
  EXPECT_EQ(write(data_of(second)), success);
}

}  // namespace
}  // namespace verbline::test
