#include <array>
#include <cstdint>
#include <vector>

#include "scale.hpp"

// Takes 10,000 and 100,000 unread messages in an order that is hard for matching.

namespace scale {
namespace {

enum class Way : std::uint8_t { masked, tied, probed };

constexpr std::uint64_t peers = 10;
constexpr unsigned kind_shift = 32;

/// Each peer's messages are of kind 0 and then of kind 1, and no two have the same tag.
vl::Tag tag_of(std::uint64_t index, std::uint64_t count) {
  return ((index % (count / peers) * 2 * peers / count) << kind_shift) | index;
}

vl::Task<> send_all(std::vector<vl::Endpoint>& ways, std::uint64_t count) {
  for (std::uint64_t index = 0; index < count; ++index) {
    co_await ways.at(index * peers / count).tag_send(tag_of(index, count), vl::Bytes());
  }
  for (vl::Endpoint& way : ways) {
    co_await way.flush();
  }
}

/// Takes the latest kind first, and with `Way::tied` the latest peer first.
vl::Task<> receive_all(vl::Worker& worker, std::vector<vl::Endpoint>& senders, Way way,
                       std::uint64_t count) {
  const vl::TagMask mask{~std::uint64_t{0} << kind_shift};
  for (std::uint64_t index = count; index-- != 0;) {
    if (way == Way::tied) {
      co_await senders.at(index * peers / count)
          .tag_recv(tag_of(index, count), mask, vl::MutableBytes());
    } else {
      co_await worker.tag_recv((2 * index / count) << kind_shift, mask, vl::MutableBytes());
    }
  }
}

double seconds_for(vl::Transport transport, Way way, std::uint64_t count) {
  // The worker is its own peers, so that one thread does all the work.
  vl::Worker worker(context_for(transport));
  std::vector<vl::Endpoint> ways;
  std::vector<vl::Endpoint> senders;
  for (std::uint64_t peer = 0; peer < peers; ++peer) {
    ways.push_back(connect(worker, worker.address().token()));
    senders.push_back(worker.run(worker.accept()));
  }
  vl::Scope probes(worker);
  Clock::time_point start = Clock::now();
  for (std::uint64_t index = count; way == Way::probed && index-- != 0;) {
    probes.spawn(worker.tag_probe(tag_of(index, count)));
  }
  worker.run(vl::within(patience, send_all(ways, count)));
  if (way == Way::probed) {
    worker.run(vl::within(patience, probes.join()));
  } else {
    start = Clock::now();
    worker.run(vl::within(patience, receive_all(worker, senders, way, count)));
  }
  return Seconds(Clock::now() - start).count();
}

}  // namespace

void measure_drain(vl::Transport transport) {
  constexpr std::array names{"masked receives", "tied receives", "probes"};
  for (const Way way : {Way::masked, Way::tied, Way::probed}) {
    const auto each = [&](std::uint64_t count) {
      std::vector<double> times(5);
      for (double& time : times) {
        time = seconds_for(transport, way, count) / static_cast<double>(count) * 1e9;
      }
      return median(times);
    };
    const double few = each(10'000);
    const double many = each(100'000);
    report(transport,
           fmt::format("Time a message among 100,000 unread, over that among 10,000: {}",
                       names.at(static_cast<std::size_t>(way))),
           many / few, 3, fmt::format("{:.0f} and {:.0f} ns", many, few));
  }
}

}  // namespace scale
