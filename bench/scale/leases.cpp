#include <algorithm>
#include <array>

#include "scale.hpp"

// What a lease costs to make and revoke, to read through, and in memory. The other side is a
// second thread, so that the memory of both sides is counted.

namespace scale {
namespace {

constexpr std::size_t page = 32 * kibibyte;
/// So few pages stay in the cache, which makes the fixed cost of a read count the most.
constexpr std::size_t pages = 16;

vl::LeaseOptions in_a_minute() { return {.deadline = Clock::now() + 1min}; }

void measure_making(vl::Transport transport) {
  const vl::Context context = context_for(transport);
  const vl::Region region = context.allocate(pages * page);
  vl::Worker owner(context);
  vl::Grant grant = owner.grant(region, vl::Access::read);
  const vl::Descriptor address = owner.address();
  vl::WorkerThread holder(context);
  const auto connected = holder.submit([&](vl::Worker& worker) { return worker.connect(address); });
  const vl::Endpoint peer = owner.run(vl::within(patience, owner.accept()));

  // The turn of the loop opens the lease's key and tells the peer, where the transport has that.
  const auto microseconds_each = [&](std::size_t count) {
    const Clock::time_point start = Clock::now();
    for (std::size_t index = 0; index < count; ++index) {
      vl::Lease lease = grant.lease(peer, vl::ByteRange{index % pages * page, page},
                                    vl::Access::read, in_a_minute());
      owner.progress();
      lease.revoke();
    }
    return Seconds(Clock::now() - start).count() * 1e6 / static_cast<double>(count);
  };
  microseconds_each(20'000);
  const Growth growth;
  std::vector<double> times(100);
  std::ranges::generate(times, [&] { return microseconds_each(10'000); });
  report(transport, "Microseconds to make a lease, turn the loop and revoke the lease",
         median(times), 2, fmt::format("the slowest 10,000: {:.2f}", std::ranges::max(times)));
  report(transport, "MiB that a million leases add", growth.mebibytes(), 1, "");
}

vl::Task<double> read_each(vl::Endpoint& owner, const vl::RemoteMemory& standing,
                           std::span<const vl::LeaseKey> keys, bool uses_leases,
                           vl::MutableBytes buffer) {
  const Clock::time_point start = Clock::now();
  for (std::size_t index = 0; index < keys.size(); ++index) {
    if (uses_leases) {
      const vl::RemoteMemory leased = owner.leased_memory(keys[index]);
      co_await owner.read(leased, 0, buffer);
    } else {
      co_await owner.read(standing, index % pages * page, buffer);
    }
    if (buffer.back() != static_cast<std::byte>(index % pages)) {
      cli::fail("a read has the wrong page");
    }
  }
  co_return Seconds(Clock::now() - start).count() * 1e6 / static_cast<double>(keys.size());
}

/// Each leased read is the first and only use of its lease.
void measure_reading(vl::Transport transport, bool allocates) {
  const vl::Context context = context_for(transport);
  std::vector<std::byte> own(pages * page);
  const vl::Region region = allocates ? context.allocate(own.size()) : context.register_memory(own);
  for (std::size_t index = 0; index < pages; ++index) {
    std::ranges::fill(region.bytes().subspan(index * page, page), static_cast<std::byte>(index));
  }
  vl::WorkerThread owner(context);
  const auto grant = owner.run([&](vl::Worker& worker) {
    return worker.grant(region, vl::Access::read, {.allow_messages = true});
  });
  const vl::Descriptor descriptor = owner.run([&] { return grant->descriptor(); });
  vl::Worker worker(context);
  vl::Endpoint to_owner = connect(worker, descriptor.token());
  const auto to_holder = owner.run([](vl::Worker& on) { return on.accept(); });
  const vl::RemoteMemory standing = to_owner.import(descriptor);
  const vl::Region buffer = context.allocate(page);

  std::array<vl::LeaseKey, 256> keys{};
  std::array<std::vector<double>, 2> times;
  for (std::size_t round = 0; round < 201; ++round) {
    const auto leases = owner.run([&] {
      std::vector<vl::Lease> made;
      for (vl::LeaseKey& key : keys) {
        made.push_back(grant->lease(*to_holder, vl::ByteRange{made.size() % pages * page, page},
                                    vl::Access::read, in_a_minute()));
        key = made.back().key();
      }
      return made;
    });
    const auto sent = owner.submit([&] { return to_holder->am_send(1, {}); });
    static_cast<void>(worker.run(vl::within(patience, to_owner.am_recv(1))));
    for (const std::size_t way : {round % 2, 1 - (round % 2)}) {
      times.at(way).push_back(
          worker.run(read_each(to_owner, standing, keys, way == 1, buffer.bytes())));
    }
  }
  report(transport,
         fmt::format("Time of a 32 KiB read through a new lease, over that through a grant: {}",
                     to_string(standing.path())),
         median(times[1]) / median(times[0]), 1.2,
         fmt::format("{:.2f} and {:.2f} us", median(times[1]), median(times[0])));
}

}  // namespace

void measure_leases(vl::Transport transport) {
  measure_making(transport);
  measure_reading(transport, true);
  if (transport == vl::Transport::shm) {
    measure_reading(transport, false);
  }
}

}  // namespace scale
