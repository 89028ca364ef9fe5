#include <cstddef>
#include <vector>

#include "connect/handshake_socket.hpp"
#include "endpoint/connection.hpp"
#include "endpoint/frames.hpp"
#include "qp/soft/frames.hpp"
#include "qp/soft/soft_device.hpp"
#include "support/fixture.hpp"
#include "support/saved_formats.hpp"
#include "support/wire.hpp"
#include "transport/shm/ring.hpp"
#include "transport/tcp/frame_writer.hpp"
#include "transport/verbs/provider.hpp"

// The numbers of docs/wire-protocol.md.

namespace verbline::test {
namespace {

using detail::FrameType;
using PairFrame = detail::soft::FrameType;

template <class Enum>
void expect_numbered_from(unsigned first, std::initializer_list<Enum> values) {
  for (const Enum value : values) {
    EXPECT_EQ(static_cast<unsigned>(value), first++);
  }
}

using Sizes = std::vector<std::size_t>;

TEST(Wire, KeepsTheNumbersOfItsFrames) {
  using enum FrameType;
  expect_numbered_from(1, {eager, rts, cts, data, put_assist, ats, cancel});
  expect_numbered_from(8, {credit, credit_request, reclaim, refund});
  expect_numbered_from(
      12, {import, imported, target, put, read, read_response, rma_ack, notice, atomic});
  expect_numbered_from(21, {ping, pong, fin, fin_ack, validate, segment_header});
  expect_numbered_from(27, {active, am_rts, stream, stream_end, pause, closing});
  expect_numbered_from(33,
                       {region, region_ack, region_drop, import_region, lease, usage, lease_end});
  expect_numbered_from(64, {PairFrame::hello, PairFrame::request, PairFrame::data,
                            PairFrame::restart, PairFrame::ack, PairFrame::result, PairFrame::nak,
                            PairFrame::rnr_nak, PairFrame::resume});
  namespace flag = detail::flag;
  EXPECT_EQ(
      (Sizes{flag::aborted, flag::overflow, flag::first, flag::compare, flag::has_file, flag::last,
             flag::for_write, flag::graceful, flag::of_mkey, flag::unread, flag::refused}),
      (Sizes{1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 4}));
  using detail::CreditKind;
  expect_numbered_from(
      0, {CreditKind::messages, CreditKind::rndv, CreditKind::stream, CreditKind::notices});
}

// Several of these enums are public, and nothing in their headers says that they travel.
TEST(Wire, KeepsTheNumbersOfItsFields) {
  using detail::AccessStatus;
  using detail::MkeyStatus;
  using detail::Purpose;
  expect_numbered_from(0, {Transport::shm, Transport::tcp, Transport::verbs});
  expect_numbered_from(0,
                       {Purpose::link, Purpose::software_queue_pair, Purpose::hardware_queue_pair});
  expect_numbered_from(0, {Encryption::automatic, Encryption::required, Encryption::off});
  expect_numbered_from(2, {Errc::timed_out});
  expect_numbered_from(16, {Errc::queue_full});
  expect_numbered_from(4, {Errc::access_denied});
  expect_numbered_from(9, {Errc::rejected, Errc::unreachable});
  expect_numbered_from(0, {AccessStatus::allowed, AccessStatus::revoked, AccessStatus::no_right,
                           AccessStatus::out_of_bounds, AccessStatus::refused_by_mkey});
  expect_numbered_from(
      0, {MkeyStatus::none, MkeyStatus::refused, MkeyStatus::unusable, MkeyStatus::no_right,
          MkeyStatus::out_of_bounds, MkeyStatus::misaligned, MkeyStatus::no_key,
          MkeyStatus::wrong_key_tag, MkeyStatus::cipher_length, MkeyStatus::no_word});
  expect_numbered_from(
      0, {Opcode::send, Opcode::send_with_immediate, Opcode::send_with_invalidate, Opcode::write,
          Opcode::write_with_immediate, Opcode::read, Opcode::compare_swap, Opcode::fetch_add});
  expect_numbered_from(
      6, {Status::remote_invalid_request, Status::remote_access_error,
          Status::remote_operation_error, Status::retries_exceeded, Status::rnr_retries_exceeded});
  EXPECT_EQ(detail::raw_key(0x12'3456, 0xab'cdef), detail::sha256(from_hex("efcdab0056341200")));
}

TEST(Wire, KeepsTheIdentitiesAndTheKeysOfTls) {
  using detail::Credential;
  using detail::Identity;
  for (const auto& [identity, text] :
       {std::pair(Identity(), "verbline9:listener:0:0"),
        std::pair(Identity{Credential::worker, 0xab}, "verbline9:worker:ab:0"),
        std::pair(Identity{Credential::grant, 0xab, 0xc}, "verbline9:grant:ab:c"),
        std::pair(Identity{Credential::queue_pair, 0xab, 0xc}, "verbline9:queue-pair:ab:c"),
        std::pair(Identity{Credential::raw_queue_pair, 0, 0xc}, "verbline9:raw:0:c")}) {
    EXPECT_EQ(to_string(identity), text);
    EXPECT_EQ(Identity::parse(text), identity);
  }
  // These are from Python's hashlib.
  EXPECT_TRUE(same(detail::listener_psk_now("sesame"),
                   from_hex("0950f63dea93b8e1cc3109a8bb8ac8820728a3ef132b1f125f96d760ccc68a11")));
  EXPECT_TRUE(same(detail::listener_psk_now(""),
                   from_hex("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")));
  EXPECT_TRUE(same(detail::psk_of({}),
                   from_hex("374708fff7719dd5979ec875d56cd2286f6d3cf7ec317a3b25632aab28ec37bb")));
  EXPECT_EQ(detail::raw_id(detail::raw_key(0x12'3456, 0xab'cdef)), 0x66da46aac33b7f1aU);
}

TEST(Wire, KeepsTheRecordsOfAHandshake) {
  const auto is = [](const auto& message, const std::string& digits) {
    return same(body_of(wire(message)), from_hex(digits));
  };
  const detail::PeerInfo peer{.transports = Transport::tcp,
                              .worker_id = 1,
                              .namespaces = {.network_id = 2, .pid_space_id = 3},
                              .pid = 4,
                              .encryption = Encryption::off,
                              .loopback = detail::LoopbackPorts{5, 6}};
  const std::string peer_records =
      "811e00020100000000000000020000000000000003000000000000000400000002"
      "0108000300000000000000"
      "04040005000600";
  EXPECT_TRUE(is(detail::Hello{peer, detail::Purpose::software_queue_pair, from_hex("cc")},
                 peer_records + "82010001830100cc"));
  EXPECT_TRUE(is(detail::AuthReply{.refusal = Errc::rejected, .reason = "a"}, "840300090161"));
  EXPECT_TRUE(is(detail::AuthReply{.server = peer, .may_send = true, .socket_name = 7},
                 peer_records + "850100010208000700000000000000"));
  EXPECT_TRUE(is(detail::TransportRequest{.transport = Transport::verbs,
                                          .offer = from_hex("aa"),
                                          .failures = {{Transport::shm, "a"}},
                                          .queue_pair = from_hex("bb"),
                                          .private_data = from_hex("cc")},
                 "86020002aa030300000161870100bb830100cc"));
}

TEST(Wire, KeepsItsCostsAndLimits) {
  EXPECT_EQ((Sizes{detail::eager_overhead, detail::rts_cost, detail::notice_overhead,
                   detail::stream_window}),
            (Sizes{192, 256, 128, 4 * mib}));
  EXPECT_EQ((Sizes{detail::request_window, detail::import_weight, detail::max_ranges_per_read,
                   detail::soft::max_fetches}),
            (Sizes{4096, 64, 256, 64}));
  EXPECT_EQ((Sizes{detail::max_body, detail::whole_frame_limit, detail::soft::max_short_message}),
            (Sizes{4096, 8192, 8176}));
  EXPECT_EQ((Sizes{detail::shm::max_frame, detail::tcp::max_frame, detail::verbs::eager_limit,
                   detail::verbs::segment_size}),
            (Sizes{32 * kib, 256 * kib, 64 * kib, 8256}));
}

TEST(Wire, KeepsTheLayoutOfASegment) {
  namespace shm = detail::shm;
  EXPECT_EQ((Sizes{offsetof(shm::Layout, keys), offsetof(shm::Layout, rings),
                   offsetof(shm::Layout, counters), offsetof(shm::Layout, bounce_buffers),
                   offsetof(shm::Layout, control), offsetof(shm::Layout, assist_requests),
                   sizeof(shm::Layout)}),
            (Sizes{0, 0x4'0000, 0x10'0000, 0x14'0000, 0x1c'0000, 0x1c'2500, 0x1c'6800}));
  EXPECT_EQ((Sizes{sizeof(shm::Slot), offsetof(shm::Slot, word), offsetof(shm::Slot, payload),
                   offsetof(shm::Rings, data)}),
            (Sizes{64, 8, 16, 128 * kib}));
  EXPECT_EQ((Sizes{offsetof(shm::Control, capabilities), offsetof(shm::Control, sleep),
                   offsetof(shm::Control, slots_read), offsetof(shm::Control, data_read),
                   offsetof(shm::Control, latest_frame), offsetof(shm::Control, in_use)}),
            (Sizes{0, 128, 256, 264, 384, 512}));
  EXPECT_EQ((Sizes{offsetof(shm::AssistRequest, owner_ranges),
                   offsetof(shm::AssistRequest, initiator_ranges),
                   offsetof(shm::AssistRequest, initiator_position),
                   offsetof(shm::AssistRequest, owner_position)}),
            (Sizes{32, 4128, 8320, 8448}));
  using Kind = shm::AssistRequest::Kind;
  EXPECT_EQ((Sizes{static_cast<std::size_t>(Kind::bounce_read),
                   static_cast<std::size_t>(Kind::kernel_read),
                   static_cast<std::size_t>(Kind::kernel_write)}),
            (Sizes{1, 2, 3}));
  EXPECT_EQ((Sizes{offsetof(shm::Capabilities, uses_barriers), offsetof(shm::Capabilities, direct),
                   offsetof(shm::Capabilities, probe_address), offsetof(shm::Capabilities, pid)}),
            (Sizes{0, 8, 16, 24}));
  EXPECT_EQ((Sizes{shm::wake_for_frames, shm::wake_for_room, shm::peer_must_fence}),
            (Sizes{1, 2, 4}));
  EXPECT_EQ((Sizes{shm::lap_of(0), shm::lap_of(2047), shm::lap_of(2048)}), (Sizes{1, 1, 2}));
  EXPECT_EQ((Sizes{shm::payload_end(0, 49), shm::payload_start((256 * kib) - 64, 65)}),
            (Sizes{64, 256 * kib}));
}

}  // namespace
}  // namespace verbline::test
