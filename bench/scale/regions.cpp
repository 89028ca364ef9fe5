#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "scale.hpp"

// One batch of scattered pages over 160 regions, and the same batch over one region of the same
// size. The owner is a second thread.

namespace scale {
namespace {

constexpr std::size_t layers = 160;
constexpr std::size_t pages_per_layer = 32;
constexpr std::size_t pages_taken = 8;

/// A grant of `count` regions.
struct Pool {
  Pool(const vl::Context& context, vl::WorkerThread& owner, std::size_t count, std::size_t size,
       bool allocates)
      : own(allocates ? 0 : count, std::vector<std::byte>(allocates ? 0 : size)) {
    for (std::size_t index = 0; index < count; ++index) {
      regions.push_back(allocates ? context.allocate(size) : context.register_memory(own[index]));
    }
    grant = owner.run([this](vl::Worker& worker) {
      return worker.grant(regions, vl::Access::read | vl::Access::write);
    });
  }

  std::vector<std::vector<std::byte>> own;
  std::vector<vl::Region> regions;
  vl::Shared<vl::Grant> grant;
};

void measure(vl::Transport transport, bool allocates, std::size_t page) {
  const vl::Context context = context_for(transport);
  vl::WorkerThread owner(context);
  const std::size_t layer_size = pages_per_layer * page;
  const std::array pools{Pool(context, owner, 1, layers * layer_size, allocates),
                         Pool(context, owner, layers, layer_size, allocates)};
  vl::Worker worker(context);
  vl::Endpoint peer =
      connect(worker, owner.run([](vl::Worker& on) { return on.address(); }).token());
  std::array<vl::RemoteMemory, 2> memories;
  std::ranges::transform(pools, memories.begin(), [&](const Pool& pool) {
    return peer.import(owner.run([&] { return pool.grant->descriptor(); }));
  });

  // As in a KV cache, a block has the same page in each layer.
  std::array<std::size_t, pages_per_layer> blocks{};
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, std::mt19937(std::random_device()()));
  std::vector<std::byte> data(layers * pages_taken * page);
  std::ranges::generate(data,
                        [next = 0]() mutable { return static_cast<std::byte>(++next % 251); });
  const std::vector<std::byte> original = data;
  std::vector<vl::MutablePiece> pieces;
  for (const std::size_t block : std::span(blocks).first(pages_taken)) {
    for (std::size_t layer = 0; layer < layers; ++layer) {
      pieces.push_back({(layer * layer_size) + (block * page),
                        vl::MutableBytes(data).subspan(pieces.size() * page, page)});
    }
  }
  const vl::PreparedBatch batch(pieces);
  std::vector<std::uint32_t> indices(pieces.size());
  std::iota(indices.begin(), indices.end(), 0);

  for (const bool writes : {true, false}) {
    std::array<std::vector<double>, 2> rates;
    for (std::size_t round = 0; round < 202; ++round) {
      const vl::RemoteMemory& memory = memories.at(round % 2);
      const Clock::time_point start = Clock::now();
      worker.run(vl::within(patience, writes ? peer.write(memory, batch.select(indices))
                                             : peer.read(memory, batch.select(indices))));
      rates.at(round % 2).push_back(static_cast<double>(data.size()) / 1e9 /
                                    Seconds(Clock::now() - start).count());
    }
    if (data != original) {
      cli::fail("what was read is not what was written");
    }
    report(transport,
           fmt::format("Time to {} {} KiB pages in 160 regions, over that in one: {}",
                       writes ? "write" : "read", page / kibibyte, to_string(memories[1].path())),
           median(rates[0]) / median(rates[1]), 1.11,
           fmt::format("{:.1f} and {:.1f} GB/s", median(rates[1]), median(rates[0])));
  }
}

}  // namespace

void measure_regions(vl::Transport transport) {
  for (const std::size_t page : {32 * kibibyte, 4 * kibibyte}) {
    measure(transport, true, page);
    if (transport == vl::Transport::shm) {
      measure(transport, false, page);
    }
  }
}

}  // namespace scale
