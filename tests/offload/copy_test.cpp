#include <array>

#include "qp/offloads.hpp"
#include "support/offload_model.hpp"

namespace verbline::test {
namespace {

class Copies : public OffloadTest {
 protected:
  Memory copy{requester.domain, page};
};
ON_ROUTES(Copies, back_ends());

TEST_P(Copies, MoveTheirRangeAndNoMore) {
  requester.qp.post(
      WorkRequest::copy(source.local(3, 1000), copy.local(7, 1000), {.id = 4, .signalled = true}));
  EXPECT_EQ(
      requester.next_send(),
      (Completion{
          .id = 4, .opcode = Opcode::copy, .length = 1000, .queue_pair = requester.qp.number()}));
  EXPECT_TRUE(copy.holds_only(source.part(3, 1000), 7));
  expect_responder_unaware();
}

TEST_P(Copies, KeepTheirPlaceAmongOtherRequests) {
  fill_pattern(inbox.bytes, 5);
  const std::array list{WorkRequest::read(source.local(), inbox.remote()),
                        WorkRequest::copy(source.local(), copy.local(), {.fence = true}),
                        WorkRequest::write(copy.local(), target.remote(),
                                           {.id = 3, .signalled = true, .fence = true})};
  requester.qp.post(list);
  ASSERT_TRUE(requester.sent(3));
  EXPECT_TRUE(same(target.bytes, inbox.bytes));
  EXPECT_TRUE(requester.is_quiet());
}

TEST_P(Copies, BadLengthIsRefusedAtPosting) {
  const auto posting = [&](std::size_t from, std::size_t to) {
    return OUTCOME(requester.qp.post(WorkRequest::copy(source.local(0, from), copy.local(0, to))));
  };
  EXPECT_TRUE(says(posting(0, 0), Errc::invalid_argument, "1 byte to 2 GiB"));
  EXPECT_TRUE(says(posting(8, 9), Errc::invalid_argument, "one length"));
  EXPECT_TRUE(says(posting(0x8000'0001, 0x8000'0001), Errc::invalid_argument, "2 GiB"));
  renew();
  EXPECT_TRUE(says(posting(8, 8), Errc::invalid_argument, "offloads"));
}

TEST_P(Copies, BadKeyOrRangeFailsAndChangesNothing) {
  const MemoryRegion read_only = requester.domain.register_memory(copy.bytes, MemoryAccess::none);
  std::vector<WorkRequest> faulty{WorkRequest::copy(source.local(), read_only.local()),
                                  WorkRequest::copy(source.local(), copy.local(1, page)),
                                  WorkRequest::copy(source.local(1, page), copy.local())};
  for (const Miskeyed& each : requester.miskeyed(copy)) {
    faulty.push_back(WorkRequest::copy(source.local(0, 8), each.local));
    faulty.push_back(WorkRequest::copy(each.local, copy.local(8, 8)));
  }
  for (const WorkRequest& each : faulty) {
    renew(offloading);
    expect_fails(each, Status::local_protection_error);
    EXPECT_TRUE(is_blank(copy.bytes));
  }
}

TEST_P(Copies, TransformOutOfOneMkeyAndIntoAnother) {
  constexpr std::size_t size = 100 * 512;
  const Buffer secret = pattern(32);
  const EncryptionKey key(secret);
  Memory plain(requester.domain, size);
  fill_pattern(plain.bytes);
  const Memory stored(requester.domain, size + 800);
  const Mkey from = mapped(plain.local(), {.crypto = Crypto{.key = &key}});
  const Mkey to = mapped(stored.local(), {.signature = Signature{.memory = dif}});
  ASSERT_EQ(requester.run(WorkRequest::copy(from.local(0, size), to.local(0, size))), success);
  const model::Recipe both{.signature = Signature{.wire = dif},
                           .crypto = Crypto{.order = SignatureOrder::after_crypto},
                           .key = secret};
  EXPECT_TRUE(same(stored.bytes, model::to_wire(both, plain.bytes, 0, size + 800).bytes));
}

}  // namespace
}  // namespace verbline::test
