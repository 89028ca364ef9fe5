#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <fstream>
#include <sstream>
#include <string>

#include "support/mock_peer.hpp"
#include "support/peer.hpp"
#include "support/scenario.hpp"
#include "support/system.hpp"
#include "transport/shm/segment.hpp"
#include "transport/shm/shm_link.hpp"

// The memory that a link shares with its peer, which can store anything there at any time.

namespace verbline::test {
namespace {

using detail::shm::Layout;

/// The only segment that this process has mapped.
Layout& the_segment() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t start = 0;
    std::istringstream(line) >> std::hex >> start;
    if (mentions(line, " 00000000 ") && mentions(line, "/memfd:verbline-link")) {
      return *reinterpret_cast<Layout*>(start);
    }
  }
  throw std::runtime_error("no segment is mapped");
}

void scribble(Layout& segment, Dice& dice, std::uint64_t grant_id) {
  const auto word = [&] {
    return std::array{grant_id, dice.word(), 0 - dice.below(300'000), dice.below(300'000)}.at(
        dice.below(4));
  };
  detail::shm::Control& control = segment.control.at(dice.below(2));
  std::array{&control.sleep,
             &control.slots_read,
             &control.data_read,
             &control.in_use.kernel_key,
             &control.in_use.mapped_key,
             &control.latest_frame,
             &segment.assist_requests.at(dice.below(2)).state,
             &control.capabilities.direct}
      .at(dice.below(8))
      ->store(word());
  // A frame of the first lap, in a slot that is soon to be read.
  detail::shm::Slot& slot = segment.rings.at(dice.below(2)).slots.at(dice.below(12));
  const detail::FrameHeader header{
      .size = static_cast<std::uint32_t>(dice.one_in(3) ? word() : 8 * dice.below(5)),
      .type = static_cast<std::uint8_t>(dice.below(36)),
      .flags = static_cast<std::uint8_t>(dice.below(4)),
      .reserved = 1,
      .word = word()};
  slot.word = header.word;
  slot.head = std::bit_cast<std::array<std::uint64_t, 2>>(header)[0];
}

TEST(Segments, ReserveTheirPagesWhereTheKernelDoesNotOvercommit) {
  run_in_namespaces(CLONE_NEWNS, [] {
    const auto bytes_under = [](std::string_view setting) {
      write_file("/proc/sys/vm/overcommit_memory", setting);
      detail::Fd file;
      detail::shm::Segment::create(file);
      struct stat status{};
      checked(::fstat(file.get(), &status), "fstat");
      return static_cast<std::size_t>(status.st_blocks) * 512;
    };
    // The setting is the whole machine's, so this process is only shown another.
    checked(::mount("none", "/proc/sys/vm", "tmpfs", 0, nullptr), "mount");
    EXPECT_EQ(bytes_under("0\n"), 0U);
    EXPECT_GE(bytes_under("2\n"), sizeof(Layout));
  });
}

TEST(Segments, DoorbellsOfAnUntrustedPeerAreNotSearchedForAFile) {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  detail::Fd own(ends[0]);
  const detail::Fd peer(ends[1]);
  detail::Fd file;
  detail::shm::ShmLink link(detail::shm::Segment::create(file), own, false);
  link.open(std::move(own));
  const std::string doorbells(4 * kib, 'D');
  checked(::send(peer.get(), doorbells.data(), doorbells.size(), 0), "send");
  EXPECT_FALSE(link.take_file());
  EXPECT_TRUE(is_readable(ends[0]));
}

TEST(Segments, ScribblesReachNothingButTheirGrantAndHoldNothingUp) {
  constexpr std::size_t guard = 4 * kib;
  // Direct access is off for an untrusted peer.
  const ContextOptions options{
      .transports = Transport::shm, .log_level = LogLevel::error, .direct_access = false};
  Node server(options);
  Dice dice(test_seed());
  const Buffer message = pattern(100 * kib);
  for (int round = 0; round < effort(300, 10'000); ++round) {
    Exposed exposed(server, {}, 100 * kib, Access::read | Access::write,
                    {.offset = guard, .size = 64 * kib, .allow_messages = true});
    const Descriptor grant = exposed.grant.descriptor();
    const std::uint64_t id = detail::data_of(grant).grant_id;
    MockPeer mock(options, grant);
    Endpoint peer = server.await(server.accept());
    mock.send(detail::FrameType::import, id, mock.proof_for(grant));
    mock.send(detail::FrameType::target, id);
    mock.send(detail::FrameType::credit, mib);
    auto sending = server.start(peer.stream_send(message));
    // It may be the worker's own view, which goes with the connection.
    Layout& segment = the_segment();
    for (int count = 0; count < 30 && peer.is_open(); ++count) {
      scribble(segment, dice, id);
      const auto send = server.start(peer.tag_send(1, Bytes(message).first(99)));
      step(1);
    }
    server.await(exposed.grant.revoke());
    peer.abort();
    ASSERT_FALSE(sending.waits());
    ASSERT_TRUE(is_blank(exposed.bytes.first(guard)));
    ASSERT_TRUE(is_blank(exposed.bytes.subspan(guard + (64 * kib))));
  }
  EXPECT_GT(server.counters().connections_lost, 0U);
  Node client(options);
  Ends ends = join(client, server);
  EXPECT_TRUE(delivers(client, ends.near, server));
}

}  // namespace
}  // namespace verbline::test
