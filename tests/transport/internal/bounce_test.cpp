#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <thread>

#include "support/fixture.hpp"
#include "support/system.hpp"
#include "transport/message_transfer.hpp"
#include "transport/shm/shm_link.hpp"
#include "util/copy.hpp"
#include "util/os/mapping.hpp"

// Copies through a link's bounce buffers, between two links in this process.

namespace verbline::test {
namespace {

using detail::Direction;
using detail::RemoteKey;
using detail::TransferResult;
using detail::shm::BounceRequest;
using detail::shm::Segment;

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

  RemoteKey expose(MutableBytes bytes, Access rights = Access::read | Access::write) {
    return paths_.expose({.data = bytes.data(), .size = bytes.size(), .may_fault = true}, rights)
        .key;
  }

  detail::BulkPath& path() {
    detail::RemoteBuffer any{.key = {.address = 0, .key = 1}};
    return *paths_.attach(any, detail::MemoryKind::host);
  }

  TransferResult copy(Direction direction, RemoteKey key, MutableBytes bytes) {
    const std::vector<MutableBytes> parts = split_mutable(bytes, 3000);
    detail::MessageTransfer transfer(direction, key, parts, 0, bytes.size());
    transfer.method = detail::CopyMethod::bounce;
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

class Bounces : public testing::Test {
 protected:
  Bounces() {
    std::array<int, 2> ends{};
    checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    detail::Fd file;
    initiator.emplace(Segment::create(file), detail::Fd(ends[0]));
    owner.emplace(Segment::open(file), detail::Fd(ends[1]));
    view_.emplace(Segment::open(file));
    initiator->open();
    owner->open();
  }

  BounceRequest& request() { return view_->peer_request(); }
  MutableBytes bounce_buffer() { return view_->peer_bounce_buffer(); }

  /// Posts a write by hand, and lets the owner serve it. Returns whether the owner declined it.
  bool declines(std::uint64_t key, std::uint64_t address, std::uint64_t size) {
    start_ += mib;
    request().key = key;
    request().flags = BounceRequest::writes;
    request().size = size;
    request().ranges[0].address = address;
    request().ranges[0].size = size;
    request().initiator_position = start_ + kib;
    request().state = (start_ * BounceRequest::phases) + BounceRequest::posted;
    owner->link.poll();
    return request().state % BounceRequest::phases == BounceRequest::declined;
  }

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
  Buffer back = blank(size);
  EXPECT_EQ(end.copy(Direction::to_peer, key, data), TransferResult::moved);
  EXPECT_EQ(end.copy(Direction::from_peer, key, back), TransferResult::moved);
  EXPECT_TRUE(same(back, data)) << size;
}

TEST_F(Bounces, MoveEverySizeWhileTheOwnerPolls) {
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

TEST_F(Bounces, NeedNoOwnerAndLeaveItNothingToDoLater) {
  Buffer memory = blank(4 * mib);
  const RemoteKey key = owner->expose(memory);
  for (const std::size_t size : sizes) {
    expect_round_trip(*initiator, key, size, size);
    Buffer data = pattern(size);
    ASSERT_EQ(initiator->copy(Direction::to_peer, key, data), TransferResult::moved);
    fill_blank(memory);
    EXPECT_EQ(owner->link.poll(), 0U);
    EXPECT_TRUE(is_blank(memory));
  }
}

TEST_F(Bounces, CrossWhenBothSidesCopyAtOnce) {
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

TEST_F(Bounces, AreCheckedByTheOwner) {
  Buffer memory = blank(3 * kib);
  const MutableBytes middle = MutableBytes(memory).subspan(kib, kib);
  const RemoteKey key = owner->expose(middle);
  const RemoteKey read_only = owner->expose(middle, Access::read);
  const RemoteKey closed = owner->expose(middle);
  owner->path().close_key(closed.key);
  fill_pattern(bounce_buffer());
  EXPECT_TRUE(declines(key.key, key.address - 1, 8));
  EXPECT_TRUE(declines(key.key, key.address + 1, kib));
  EXPECT_TRUE(declines(key.key, key.address + 8, UINT64_MAX - 4));
  EXPECT_TRUE(declines(read_only.key, key.address, 8));
  EXPECT_TRUE(declines(closed.key, key.address, 8));
  EXPECT_TRUE(declines(0, key.address, 8));
  EXPECT_TRUE(declines(UINT64_MAX, key.address, 8));
  EXPECT_TRUE(is_blank(memory));
  EXPECT_FALSE(declines(key.key, key.address, kib));
  EXPECT_TRUE(same(middle, bounce_buffer().first(kib)));
}

TEST_F(Bounces, AreDeclinedOnceTheMemoryWouldFault) {
  const detail::Mapping memory = detail::Mapping::anonymous(64 * kib);
  const RemoteKey key = owner->expose({memory.data(), memory.size()});
  EXPECT_FALSE(declines(key.key, key.address, kib));
  checked(::mprotect(memory.data(), memory.size(), PROT_READ), "mprotect");
  EXPECT_TRUE(declines(key.key, key.address, kib));
}

TEST(LongCopies, MoveExactlyTheirBytesAtEveryAlignment) {
  const Buffer data = pattern(8 * kib);
  for (std::size_t size = detail::min_long_copy; size < detail::min_long_copy + 260; ++size) {
    for (std::size_t offset = 0; offset < 64; offset += 7) {
      Buffer memory = blank(4 * kib);
      const Bytes part = Bytes(data).subspan(size % 61, size);
      detail::copy_bytes(&memory[offset], part);
      ASSERT_TRUE(same(Bytes(memory).subspan(offset, size), part));
      ASSERT_TRUE(is_blank(Bytes(memory).first(offset)));
      ASSERT_TRUE(is_blank(Bytes(memory).subspan(offset + size)));
    }
  }
}

}  // namespace
}  // namespace verbline::test
