#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <thread>

#include "support/fixture.hpp"
#include "support/system.hpp"
#include "transport/message_transfer.hpp"
#include "transport/shm/shm_link.hpp"
#include "util/os/mapping.hpp"

// Copies with the owner's help, between two links in this process.

namespace verbline::test {
namespace {

using detail::Direction;
using detail::RemoteKey;
using detail::TransferResult;
using detail::shm::AssistRequest;
using detail::shm::Segment;
using Kind = AssistRequest::Kind;

/// One end of a link that carries no frames.
class LinkEnd final : detail::FrameSink {
 public:
  LinkEnd(Segment segment, detail::Fd socket)
      : socket_(std::move(socket)), link(std::move(segment), socket_, true) {}
  ~LinkEnd() override { paths_.close(); }

  void open() {
    link.open(std::move(socket_));
    link.attach(*loop_, *this);
    paths_ = link.make_bulk_paths();
  }

  RemoteKey expose(MutableBytes bytes, Access rights = Access::read | Access::write,
                   bool may_fault = false) {
    return paths_
        .expose({.data = bytes.data(), .size = bytes.size(), .may_fault = may_fault}, rights)
        .key;
  }

  detail::BulkPath& path() {
    detail::RemoteBuffer any{.key = {.address = 0, .key = 1}};
    return *paths_.attach(any, detail::MemoryKind::host);
  }

  TransferResult copy(Direction direction, RemoteKey key, MutableBytes bytes,
                      std::optional<detail::CopyMethod> method = {}) {
    const std::vector<MutableBytes> parts = split_mutable(bytes, 3000);
    detail::MessageTransfer transfer(direction, key, parts, 0, bytes.size());
    transfer.method = method;
    TransferResult result = TransferResult::moved;
    while (result == TransferResult::moved && transfer.offset() != bytes.size()) {
      result = path().copy(transfer);
    }
    return result;
  }

 private:
  bool on_frame(const detail::FrameHeader& /*header*/, Bytes /*payload*/) override { return true; }
  void on_payload(Bytes /*more*/) override {}
  MutableBytes payload_space() override { return {}; }
  void on_placed(std::size_t /*count*/) override {}
  bool on_activity() noexcept override { return false; }

  detail::Ref<detail::Loop> loop_ = detail::make_ref<detail::Loop>(detail::Logger());
  detail::Fd socket_;
  detail::BulkPaths paths_;

 public:
  detail::shm::ShmLink link;
};

class Assists : public testing::Test {
 protected:
  Assists() {
    std::array<int, 2> ends{};
    checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    detail::Fd file;
    initiator.emplace(Segment::create(file), detail::Fd(ends[0]));
    owner.emplace(Segment::open(file), detail::Fd(ends[1]));
    view_.emplace(Segment::open(file));
    initiator->open();
    owner->open();
  }

  AssistRequest& request() { return view_->peer_request(); }
  MutableBytes bounce_buffer() { return view_->peer_bounce_buffer(); }

  /// Posts a request by hand, and lets the owner serve it. Returns whether the owner declined it.
  bool declines(Kind kind, std::uint64_t key, std::uint64_t address, std::uint64_t size) {
    start_ += mib;
    request().key = key;
    request().kind = static_cast<std::uint64_t>(kind);
    request().size = size;
    request().owner_ranges[0].address = address;
    request().owner_ranges[0].size = size;
    request().initiator_ranges[0].address = detail::address_of(local.data());
    request().initiator_ranges[0].size = std::min(size, local.size());
    request().state = (start_ * AssistRequest::phases) + AssistRequest::posted;
    owner->link.poll();
    return request().state % AssistRequest::phases == AssistRequest::declined;
  }

  Buffer local = pattern(kib);
  std::optional<LinkEnd> initiator;
  std::optional<LinkEnd> owner;

 private:
  std::optional<Segment> view_;
  std::uint64_t start_ = 0;
};

constexpr auto sizes = std::to_array<std::size_t>(
    {1, 8, 100, (8 * kib) + 1, (256 * kib) - 1, (256 * kib) + 1, (512 * kib) + 63, (3 * mib) + 5});

void expect_round_trip(LinkEnd& end, RemoteKey key, std::size_t size, std::uint64_t seed) {
  Buffer data = pattern(size, seed);
  EXPECT_EQ(end.copy(Direction::to_peer, key, data), TransferResult::moved);
  for (const auto method : {std::optional(detail::CopyMethod::bounce), {}}) {
    Buffer back = blank(size);
    EXPECT_EQ(end.copy(Direction::from_peer, key, back, method), TransferResult::moved);
    EXPECT_TRUE(same(back, data)) << size;
  }
}

// Where `may_gain_by_streaming`, the flow is long enough for the owner to try streaming stores.
TEST_F(Assists, KeepALongFlowThroughTheBounceBufferWhole) {
  Buffer memory = pattern(2 * mib);
  const RemoteKey key = owner->expose(memory);
  const std::jthread polling([&](const std::stop_token& token) {
    while (!token.stop_requested()) {
      owner->link.poll();
    }
  });
  for (std::size_t round = 0; round < 100; ++round) {
    Buffer back = blank(mib + round);
    ASSERT_EQ(
        initiator->copy(Direction::from_peer, {.address = key.address + round, .key = key.key},
                        back, detail::CopyMethod::bounce),
        TransferResult::moved);
    ASSERT_TRUE(same(back, Bytes(memory).subspan(round, back.size()))) << round;
  }
}

TEST_F(Assists, MoveEverySizeWhileTheOwnerPolls) {
  Buffer memory = blank(4 * mib);
  const RemoteKey key = owner->expose(MutableBytes(memory).subspan(3));
  std::jthread polling([&](const std::stop_token& token) {
    while (!token.stop_requested()) {
      owner->link.poll();
    }
  });
  // On a busy machine the kernel may make all copies of a round.
  const auto deadline = std::chrono::steady_clock::now() + patience();
  do {
    for (const std::size_t size : sizes) {
      expect_round_trip(*initiator, key, size, size);
    }
  } while (request().owner_position == 0 && std::chrono::steady_clock::now() < deadline);
  polling = {};
  EXPECT_NE(request().owner_position, 0U);
  EXPECT_TRUE(same(Bytes(memory).subspan(3, sizes.back()), pattern(sizes.back(), sizes.back())));
  EXPECT_TRUE(is_blank(Bytes(memory).first(3)));
  EXPECT_TRUE(is_blank(Bytes(memory).subspan(3 + sizes.back())));
}

TEST_F(Assists, NeedNoOwnerAndLeaveItNothingToDoLater) {
  Buffer memory = blank(4 * mib);
  const RemoteKey key = owner->expose(memory);
  for (const std::size_t size : sizes) {
    expect_round_trip(*initiator, key, size, size);
    Buffer data = pattern(size);
    // Some of these are split.
    for (int count = 0; count < 20; ++count) {
      ASSERT_EQ(initiator->copy(Direction::to_peer, key, data), TransferResult::moved);
    }
    fill_blank(memory);
    EXPECT_EQ(owner->link.poll(), 0U);
    EXPECT_TRUE(is_blank(memory));
  }
}

TEST_F(Assists, CrossWhenBothSidesCopyAtOnce) {
  Buffer near = blank(4 * mib);
  Buffer far = blank(4 * mib);
  const RemoteKey near_key = initiator->expose(near);
  const RemoteKey far_key = owner->expose(far);
  const auto run = [](LinkEnd& end, RemoteKey key, std::uint64_t seed) {
    for (std::size_t round = 0; round < 5 * sizes.size(); ++round) {
      expect_round_trip(end, key, sizes.at(round % sizes.size()), seed + round);
    }
  };
  const std::jthread other([&] { run(*owner, near_key, 1000); });
  run(*initiator, far_key, 0);
}

TEST_F(Assists, AreCheckedByTheOwner) {
  Buffer memory = blank(3 * kib);
  const MutableBytes middle = MutableBytes(memory).subspan(kib, kib);
  const RemoteKey key = owner->expose(middle);
  const RemoteKey read_only = owner->expose(middle, Access::read);
  const RemoteKey write_only = owner->expose(middle, Access::write);
  const RemoteKey closed = owner->expose(middle);
  owner->path().close_key(closed.key);
  for (const Kind kind : {Kind::bounce_read, Kind::kernel_read, Kind::kernel_write}) {
    EXPECT_TRUE(declines(kind, key.key, key.address - 1, 8));
    EXPECT_TRUE(declines(kind, key.key, key.address + 1, kib));
    EXPECT_TRUE(declines(kind, key.key, key.address + 8, UINT64_MAX - 4));
    EXPECT_TRUE(
        declines(kind, (kind == Kind::kernel_write ? read_only : write_only).key, key.address, 8));
    EXPECT_TRUE(declines(kind, closed.key, key.address, 8));
    EXPECT_TRUE(declines(kind, 0, key.address, 8));
    EXPECT_TRUE(declines(kind, UINT64_MAX, key.address, 8));
  }
  EXPECT_TRUE(declines(Kind(), key.key, key.address, 8));
  EXPECT_TRUE(is_blank(memory));
  EXPECT_TRUE(same(local, pattern(kib)));

  EXPECT_FALSE(declines(Kind::kernel_write, key.key, key.address, kib));
  EXPECT_TRUE(same(middle, local));
  fill_pattern(middle, 7);
  EXPECT_FALSE(declines(Kind::kernel_read, key.key, key.address, kib));
  EXPECT_TRUE(same(local, middle));
  EXPECT_FALSE(declines(Kind::bounce_read, key.key, key.address, kib));
  EXPECT_TRUE(same(bounce_buffer().first(kib), middle));
}

TEST_F(Assists, AreDeclinedIfTheTwoSidesDifferInSize) {
  Buffer memory = blank(2 * kib);
  const RemoteKey key = owner->expose(memory);
  EXPECT_TRUE(declines(Kind::kernel_write, key.key, key.address, 2 * kib));
  EXPECT_TRUE(is_blank(memory));
}

TEST_F(Assists, LeaveMemoryThatMayFaultToTheKernel) {
  const detail::Mapping memory = detail::Mapping::anonymous(64 * kib);
  const RemoteKey key =
      owner->expose({memory.data(), memory.size()}, Access::read | Access::write, true);
  EXPECT_TRUE(declines(Kind::bounce_read, key.key, key.address, kib));
  EXPECT_FALSE(declines(Kind::kernel_write, key.key, key.address, kib));
  checked(::mprotect(memory.data(), memory.size(), PROT_NONE), "mprotect");
  EXPECT_TRUE(declines(Kind::kernel_write, key.key, key.address, kib));
  EXPECT_TRUE(declines(Kind::kernel_read, key.key, key.address, kib));
}

}  // namespace
}  // namespace verbline::test
