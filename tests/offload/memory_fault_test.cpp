#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <functional>
#include <vector>

#include "qp/offloads.hpp"
#include "support/effort.hpp"
#include "support/peer.hpp"
#include "support/queue_end.hpp"
#include "support/system.hpp"

// Registered memory that cannot be read or written: through grants, mkeys, queue pairs and DC.

namespace verbline::test {
namespace {

enum class Damage : std::uint8_t { truncated, no_access, read_only, unmapped };
constexpr std::array all_damages{Damage::truncated, Damage::no_access, Damage::read_only,
                                 Damage::unmapped};

constexpr std::string_view fault_cause = "unmapped, protected, or past the end of its file";

/// Memory whose last page can be made inaccessible.
class FragileMemory {
 public:
  static constexpr std::size_t size = 1 * mib;
  static constexpr std::size_t healthy_size = size - page;

  explicit FragileMemory(Damage damage) : damage_(damage) {
    if (damage == Damage::truncated) {
      file_ = checked(::memfd_create("fragile", MFD_CLOEXEC), "memfd_create");
      checked(::ftruncate(file_, size), "ftruncate");
    }
    // The kernel takes the highest gap for a new mapping, so a hole at a low address stays a hole.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* hint = damage == Damage::unmapped ? reinterpret_cast<void*>(0x4000'0000) : nullptr;
    void* start = ::mmap(hint, size, PROT_READ | PROT_WRITE,
                         file_ >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file_, 0);
    checked(start == MAP_FAILED ? -1 : 0, "mmap");
    bytes = {static_cast<std::byte*>(start), size};
    fill_pattern(bytes);
  }
  FragileMemory(const FragileMemory&) = delete;
  FragileMemory& operator=(const FragileMemory&) = delete;
  ~FragileMemory() {
    ::munmap(bytes.data(), has_hole_ ? healthy_size : size);
    if (file_ >= 0) {
      ::close(file_);
    }
  }

  void damage() {
    std::byte* last = &bytes[healthy_size];
    if (damage_ == Damage::truncated) {
      checked(::ftruncate(file_, healthy_size), "ftruncate");
    } else if (damage_ == Damage::unmapped) {
      has_hole_ = checked(::munmap(last, page), "munmap") == 0;
    } else {
      checked(::mprotect(last, page, damage_ == Damage::read_only ? PROT_READ : PROT_NONE),
              "mprotect");
    }
  }

  [[nodiscard]] bool stays_readable() const { return damage_ == Damage::read_only; }

  MutableBytes bytes;

 private:
  Damage damage_;
  int file_ = -1;
  bool has_hole_ = false;
};

/// Each ends with the last page. They go in one short frame, in one long frame, and in many.
constexpr std::array<std::size_t, 3> fault_lengths{512, 12 * kib, FragileMemory::size};

testing::AssertionResult is_fault(const Outcome& outcome, Status status) {
  return outcome == status ? mentions(outcome.message(), fault_cause)
                           : testing::AssertionFailure() << testing::PrintToString(outcome);
}

/// Every access that touches the last page must fail, and the endpoint must go on.
void expect_faults(Node& node, Endpoint& endpoint, const RemoteMemory& remote,
                   const FragileMemory& memory, Grant& grant) {
  const auto expect_fault = [](const Outcome& outcome) {
    EXPECT_TRUE(says(outcome, Errc::memory_fault, fault_cause));
  };
  for (const std::size_t length : fault_lengths) {
    SCOPED_TRACE(length);
    Buffer data = pattern(length, 2);
    const std::size_t offset = FragileMemory::size - length;
    expect_fault(node.outcome(endpoint.write(remote, offset, data, {.notify = 1})));
    const Outcome read = node.outcome(endpoint.read(remote, offset, data));
    if (memory.stays_readable()) {
      EXPECT_EQ(read, success);
      EXPECT_TRUE(same(data, memory.bytes.subspan(offset)));
    } else {
      expect_fault(read);
    }
  }
  expect_fault(node.outcome(endpoint.fetch_add(remote, FragileMemory::size - 8, 1)));
  const Buffer data = pattern(page, 3);
  const std::array batch{Piece{0, data}, Piece{FragileMemory::healthy_size, data},
                         Piece{page, data}};
  expect_fault(node.outcome(endpoint.write(remote, batch, {.notify = 1})));

  EXPECT_EQ(node.outcome(endpoint.write(remote, 2 * page, data, {.notify = 2})), success);
  EXPECT_TRUE(same(memory.bytes.subspan(2 * page, page), data));
  std::optional<Notice> notice;
  drive_until([&] { return (notice = grant.try_next_notice()).has_value(); });
  EXPECT_EQ(notice.value().value, 2U);
}

/// A grant of fragile memory, and an import of that.
struct FragileGrant {
  FragileGrant(Pair& pair, FragileMemory& memory, bool strict)
      : region(pair.server.context().register_memory(memory.bytes)),
        grant(pair.server.grant(region, Access::read | Access::write | Access::atomic,
                                {.strict = strict})),
        remote(pair.to_server.import(grant.descriptor())) {}

  Region region;
  Grant grant;
  RemoteMemory remote;
};

void expect_grant_survives(Pair& pair, Damage damage, bool strict, bool is_used_first) {
  SCOPED_TRACE(testing::Message() << "damage " << static_cast<int>(damage) << ", strict " << strict
                                  << ", used first " << is_used_first);
  FragileMemory memory(damage);
  if (!is_used_first) {
    memory.damage();
  }
  FragileGrant granted(pair, memory, strict);
  if (is_used_first) {
    for (const std::size_t length : fault_lengths) {
      Buffer back(length);
      ASSERT_EQ(pair.client.outcome(pair.to_server.read(granted.remote, 0, back)), success);
      ASSERT_TRUE(same(back, memory.bytes.first(length)));
    }
    memory.damage();
  }
  expect_faults(pair.client, pair.to_server, granted.remote, memory, granted.grant);
}

using GrantFaults = PairTest;
ON_ROUTES(GrantFaults, routes());

TEST_P(GrantFaults, FailAtTheRequesterWithoutANoticeAndTheEndpointGoesOn) {
  for (const Damage damage : all_damages) {
    for (const bool strict : {false, true}) {
      expect_grant_survives(*this, damage, strict, false);
      if (strict || !departs(Departure::registration_pins_pages)) {
        expect_grant_survives(*this, damage, strict, true);
      }
    }
  }
}

TEST_P(GrantFaults, OfAllocatedMemoryThatItsOwnerHasProtectedFailAtTheRequester) {
  const Region region = server.context().allocate(page);
  const Grant grant = server.grant(region, Access::write, {.strict = true});
  checked(::mprotect(region.data(), page, PROT_READ), "mprotect");
  EXPECT_EQ(
      client.outcome(to_server.write(to_server.import(grant.descriptor()), 0, pattern(small))),
      Errc::memory_fault);
}

TEST_P(GrantFaults, OnlyTheWritesThatSucceedInAPipelineGiveNoticesAndInOrder) {
  FragileMemory memory(Damage::truncated);
  FragileGrant granted(*this, memory, true);
  memory.damage();
  const Buffer data = pattern(300 * kib);
  std::vector<Pending<void>> writes;
  for (std::uint64_t index = 0; index < 60; ++index) {
    const Bytes part = Bytes(data).first(index % 4 == 0 ? data.size() : 8);
    const std::size_t offset = index % 3 == 0 ? FragileMemory::size - part.size() : 0;
    writes.push_back(
        client.start(to_server.write(granted.remote, offset, part, {.notify = index})));
  }
  for (std::uint64_t index = 0; index < writes.size(); ++index) {
    ASSERT_EQ(writes[index].outcome(), index % 3 == 0 ? Errc::memory_fault : success) << index;
    if (index % 3 != 0) {
      EXPECT_EQ(server.await(granted.grant.next_notice()).value, index);
    }
  }
  settle();
  EXPECT_FALSE(granted.grant.try_next_notice());
}

using RestrictedFaults = RouteTest;
ON_ROUTES(RestrictedFaults, routes());

TEST_P(RestrictedFaults, AreFoundWithoutProcessVmAndOnKernelsWithoutProcmapQuery) {
  PeerProcess([](Channel& /*test*/) {
    forbid_system_calls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM);
    Pair pair(route());
    if (!route().on_card()) {
      // A card's driver needs this call.
      forbid_system_calls({SYS_ioctl}, ENOTTY);
    }
    for (const Damage damage : all_damages) {
      expect_grant_survives(pair, damage, true, true);
    }
  }).join();
}

class QueuePairFaults : public OffloadTest {
 protected:
  using Check = std::function<void(FragileMemory& memory, const MemoryRegion& region)>;

  /// Registers fragile memory in `domain`, for each kind of damage that comes before or after that.
  void for_each_damage(ProtectionDomain& domain, const Check& check) {
    for (const Damage damage : all_damages) {
      for (const bool is_damaged_first : {true, false}) {
        SCOPED_TRACE(testing::Message()
                     << "damage " << static_cast<int>(damage) << ", first " << is_damaged_first);
        FragileMemory memory(damage);
        if (is_damaged_first) {
          memory.damage();
        }
        if (is_damaged_first && departs(Departure::registration_checks_pages)) {
          EXPECT_TRUE(OUTCOME(domain.register_memory(memory.bytes, all_rights)).error);
          continue;
        }
        const MemoryRegion region = domain.register_memory(memory.bytes, all_rights);
        if (!is_damaged_first) {
          memory.damage();
        }
        check(memory, region);
      }
    }
  }

  /// A card goes on with the pages that it has pinned.
  static void expect_fault(const Outcome& outcome, Status status, bool is_allowed = false) {
    if (is_allowed || departs(Departure::registration_pins_pages)) {
      EXPECT_EQ(outcome, success);
    } else if (is_emulated_run()) {
      // Verbs gives only a status.
      EXPECT_EQ(outcome, status);
    } else {
      EXPECT_TRUE(is_fault(outcome, status));
    }
  }

  Memory near{requester.domain, FragileMemory::size};
  Memory far{responder.domain, FragileMemory::size};
};
ON_ROUTES(QueuePairFaults, back_ends());

TEST_P(QueuePairFaults, OfTheResponderFailTheAccessAsABadKeyDoes) {
  for_each_damage(responder.domain, [&](FragileMemory& memory, const MemoryRegion& region) {
    for (const std::size_t length : fault_lengths) {
      const RemoteAddress remote = region.remote(FragileMemory::size - length);
      renew();
      expect_fault(requester.run(WorkRequest::read(near.local(0, length), remote)),
                   Status::remote_access_error, memory.stays_readable());
      renew();
      expect_fault(requester.run(WorkRequest::write(near.local(0, length), remote)),
                   Status::remote_access_error);
    }
    renew();
    expect_fault(requester.run(WorkRequest::fetch_add(near.local(0, 8),
                                                      region.remote(FragileMemory::size - 8), 1)),
                 Status::remote_access_error);
    if (!route().on_card()) {
      EXPECT_TRUE(responder.reports(AsyncEvent::Kind::access_error));
      EXPECT_TRUE(mentions(responder.qp.error_reason(), fault_cause));
    }
  });
}

TEST_P(QueuePairFaults, OfAReceiveBufferFailTheSendAndTheReceive) {
  for_each_damage(responder.domain, [&](FragileMemory& /*memory*/, const MemoryRegion& region) {
    for (const std::size_t length : fault_lengths) {
      renew();
      auto receive = responder.start_receive(region.local(FragileMemory::size - length, length));
      expect_fault(requester.run(WorkRequest::send(near.local(0, length))),
                   Status::remote_operation_error);
      expect_fault(receive.outcome(), Status::local_protection_error);
    }
  });
}

TEST_P(QueuePairFaults, OfTheRequestersOwnBufferFailLocally) {
  for_each_damage(requester.domain, [&](FragileMemory& memory, const MemoryRegion& region) {
    for (const std::size_t length : fault_lengths) {
      const LocalBuffer local = region.local(FragileMemory::size - length, length);
      renew();
      expect_fault(requester.run(WorkRequest::write(local, far.remote())),
                   Status::local_protection_error, memory.stays_readable());
      renew();
      expect_fault(requester.run(WorkRequest::read(local, far.remote())),
                   Status::local_protection_error);
    }
  });
}

TEST_P(QueuePairFaults, TruncatedFileIsFoundHoweverBusyThePeerIs) {
  FragileMemory memory(Damage::truncated);
  const MemoryRegion region = responder.domain.register_memory(memory.bytes, all_rights);
  const auto write_at = [&](std::size_t offset) {
    return WorkRequest::write(near.local(0, 8), region.remote(offset));
  };
  for (int round = 0; round < 10; ++round) {
    requester.qp.post(std::vector(200, write_at(0)));
    ASSERT_EQ(requester.run(write_at(FragileMemory::healthy_size)), success);
  }
  memory.damage();
  expect_fault(requester.run(write_at(FragileMemory::healthy_size)), Status::remote_access_error);
}

TEST_P(QueuePairFaults, PageThatWasProtectedEarlierIsFoundHoweverBusyThePeerIs) {
  FragileMemory memory(Damage::no_access);
  const MemoryRegion region = responder.domain.register_memory(memory.bytes, all_rights);
  memory.damage();
  const WorkRequest healthy = WorkRequest::write(near.local(0, 8), region.remote());
  for (int round = 0; round < 10; ++round) {
    requester.qp.post(std::vector(200, healthy));
    ASSERT_EQ(requester.run(healthy), success);
  }
  expect_fault(requester.run(WorkRequest::write(near.local(0, 8),
                                                region.remote(FragileMemory::healthy_size))),
               Status::remote_access_error);
}

TEST_P(QueuePairFaults, PageThatIsProtectedAfterABusyTimeIsFoundByTheAgent) {
  if (departs(Departure::registration_pins_pages)) {
    GTEST_SKIP() << "a card goes on with the pages that it has pinned";
  }
  FragileMemory memory(Damage::no_access);
  Node owner(route().options(), {}, Helped::by_agent);
  Node peer(route().options());
  QueueEnd of_owner(owner, page);
  QueueEnd of_peer(peer, page);
  of_peer.connect(of_owner);
  const MemoryRegion region = of_owner.domain.register_memory(memory.bytes, all_rights);
  const auto write = [&] {
    return peer.outcome(of_peer.pair.execute(WorkRequest::write(
        of_peer.region.local(0, 8), region.remote(FragileMemory::healthy_size))));
  };
  owner.paused = true;
  for (int count = 0; count < 2000; ++count) {
    ASSERT_EQ(write(), success);
  }
  memory.damage();
  peer.await(sleep_for(200ms));
  expect_fault(write(), Status::remote_access_error);
}

TEST_P(QueuePairFaults, MappedFileThatIsWholeMovesEveryByte) {
  FragileMemory own(Damage::truncated);
  FragileMemory peers(Damage::truncated);
  const MemoryRegion local = requester.domain.register_memory(own.bytes, all_rights);
  const MemoryRegion remote = responder.domain.register_memory(peers.bytes, all_rights);
  for (const std::size_t length : fault_lengths) {
    for (const Opcode opcode : {Opcode::write, Opcode::read, Opcode::send}) {
      fill_pattern(own.bytes, 5);
      fill_pattern(peers.bytes, 6);
      if (opcode == Opcode::send) {
        responder.post_receive(remote.local(), 1);
      }
      ASSERT_EQ(requester.run(make_request(opcode, local.local(0, length), remote.remote())),
                success);
      EXPECT_TRUE(same(own.bytes.first(length), peers.bytes.first(length))) << opcode;
    }
  }
}

TEST_P(QueuePairFaults, BehindAnMkeyFailItsGrant) {
  for_each_damage(requester.domain, [&](FragileMemory& memory, const MemoryRegion& region) {
    const Mkey plain = mapped(region.local());
    Grant grant = requester.node.grant(plain, Access::read | Access::write | Access::atomic);
    Endpoint endpoint = responder.node.await(responder.node.connect(grant.descriptor()));
    expect_faults(responder.node, endpoint, endpoint.import(grant.descriptor()), memory, grant);

    const Mkey signs = mapped(region.local(), {.signature = Signature{.wire = dif}});
    grant = requester.node.grant(signs, Access::read | Access::write);
    const RemoteMemory remote = endpoint.import(grant.descriptor());
    Buffer wire(signs.size());
    if (memory.stays_readable()) {
      ASSERT_EQ(responder.node.outcome(endpoint.read(remote, 0, wire)), success);
      EXPECT_EQ(responder.node.outcome(endpoint.write(remote, 0, wire)), Errc::memory_fault);
    } else {
      EXPECT_EQ(responder.node.outcome(endpoint.read(remote, 0, wire)), Errc::memory_fault);
    }
  });
}

TEST_P(QueuePairFaults, BehindAnMkeyFailItInEveryRole) {
  FragileMemory memory(Damage::truncated);
  const MemoryRegion region = requester.domain.register_memory(memory.bytes, all_rights);
  const Mkey mkey = mapped(region.local());
  if (mkey.support() == Support::native) {
    GTEST_SKIP() << "the card goes on with the pages that it has pinned";
  }
  memory.damage();
  for (const bool outward : {true, false}) {
    for (const Role role : roles(mkey, outward)) {
      renew(offloading, offloading);
      Buffer wire(2 * page);
      EXPECT_TRUE(
          is_fault(transfer(role, mkey, FragileMemory::size - wire.size(), wire), refusal(role)))
          << role;
    }
  }
}

TEST_P(QueuePairFaults, OfADcTargetFailTheRequestAndTheTargetGoesOn) {
  if (route().on_card()) {
    GTEST_SKIP() << "a card goes on with the pages that it has pinned";
  }
  SharedReceiveQueue shared(responder.domain);
  DcTarget dc_target(responder.domain,
                     {.shared_receives = &shared, .completions = &responder.receive_cq});
  const DcAddress address(dc_target.descriptor());
  for_each_damage(responder.domain, [&](FragileMemory& /*memory*/, const MemoryRegion& region) {
    DcInitiator initiator(requester.domain, {});
    const auto write = [&](std::size_t length) {
      return requester.node.outcome(initiator.execute(
          WorkRequest::write(near.local(0, length), region.remote()).to(address)));
    };
    EXPECT_EQ(write(FragileMemory::healthy_size), success);
    expect_fault(write(FragileMemory::size), Status::remote_access_error);
  });
}

}  // namespace
}  // namespace verbline::test
