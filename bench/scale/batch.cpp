#include <algorithm>
#include <thread>

#include "scale.hpp"

// One write, and one read, of 100,000 and of 1,000,000 scattered pieces. The owner is a second
// thread, so that the memory of both sides is counted.

namespace scale {
namespace {

constexpr std::size_t piece_size = 32;
constexpr std::size_t places = 32768;

struct Cost {
  double seconds = 0;
  double mebibytes = 0;
};

Cost cost_of(std::size_t count, vl::Worker& worker, vl::Endpoint& peer,
             const vl::Descriptor& grant) {
  std::vector<std::byte> data(places * piece_size);
  std::ranges::generate(data,
                        [next = count]() mutable { return static_cast<std::byte>(++next % 251); });
  std::vector<std::byte> copy(data.size());
  std::vector<vl::Piece> sources;
  std::vector<vl::MutablePiece> targets;
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t offset = index * 7919 % places * piece_size;
    sources.push_back({offset, vl::Bytes(data).subspan(offset, piece_size)});
    targets.push_back({offset, vl::MutableBytes(copy).subspan(offset, piece_size)});
  }
  const vl::RemoteMemory memory = peer.import(grant);
  const Growth growth;
  std::vector<double> times(9);
  std::ranges::generate(times, [&] {
    const Clock::time_point start = Clock::now();
    worker.run(vl::within(patience, peer.write(memory, sources)));
    worker.run(vl::within(patience, peer.read(memory, targets)));
    return Seconds(Clock::now() - start).count();
  });
  if (copy != data) {
    cli::fail("what was read is not what was written");
  }
  return {.seconds = median(times), .mebibytes = growth.mebibytes()};
}

void measure(vl::Transport transport, bool allocates, bool strict) {
  const vl::Context context = context_for(transport);
  std::vector<std::byte> own(places * piece_size);
  const vl::Region region = allocates ? context.allocate(own.size()) : context.register_memory(own);
  vl::Worker owner(context);
  const vl::Grant grant =
      owner.grant(region, vl::Access::read | vl::Access::write, {.strict = strict});
  const vl::Descriptor descriptor = grant.descriptor();
  const std::jthread serving([&](const std::stop_token& stop) {
    static_cast<void>(owner.run(vl::as_result(vl::until_stopped(stop, vl::sleep_for(patience)))));
  });
  vl::Worker worker(context);
  vl::Endpoint peer = connect(worker, descriptor.token());
  const Cost fewer = cost_of(100'000, worker, peer, descriptor);
  const Cost more = cost_of(1'000'000, worker, peer, descriptor);
  const vl::RemoteMemory memory = peer.import(descriptor);
  worker.run(peer.write(memory, 0, vl::Bytes()));
  report(transport,
         fmt::format("Time a piece with 1,000,000, over that with 100,000: {}",
                     to_string(memory.path())),
         more.seconds / fewer.seconds / 10, 1.5,
         fmt::format("{:.0f} ms; memory rose by {:.1f} MiB, and then by {:.1f}", more.seconds * 1e3,
                     fewer.mebibytes, more.mebibytes));
}

}  // namespace

void measure_batch(vl::Transport transport) {
  if (transport == vl::Transport::shm) {
    measure(transport, true, false);
    measure(transport, false, false);
  }
  measure(transport, false, true);
}

}  // namespace scale
