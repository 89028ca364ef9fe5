#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include "scale.hpp"

// Round trips between two workers that have a crowd of receives or of endpoints, taken in turns
// with those between two that have none, so that both meet the same machine.

namespace scale {
namespace {

constexpr int turns = 41;
constexpr int round_trips = 5000;

/// Each tells 52 bits of a tag, and the first is the ping's.
constexpr std::array<std::uint64_t, 4> masks{~0xfffULL, ~0x1ffeULL, ~0x3ffcULL, ~0x7ff8ULL};

struct Side {
  explicit Side(vl::Transport transport) : worker(context_for(transport)), waiting(worker) {}

  vl::Worker worker;
  vl::Endpoint peer;
  std::vector<vl::Endpoint> idle;
  vl::Scope waiting;
};

/// It is called on both sides, with the other's address on the one that connects.
using Prepare = std::function<void(Side& side, bool is_crowded, const std::string& token)>;

vl::Task<> bounce(Side& side, bool begins) {
  std::uint64_t ball = 0;
  for (int count = 0; count < round_trips; ++count) {
    if (begins) {
      co_await side.peer.tag_send(0, vl::bytes_of(ball));
    }
    co_await side.worker.tag_recv(0, vl::TagMask{masks[0]}, vl::mutable_bytes_of(ball));
    if (!begins) {
      co_await side.peer.tag_send(0, vl::bytes_of(ball));
    }
  }
}

void pin_to_nth_cpu(int wanted) {
  cpu_set_t allowed{};
  ::sched_getaffinity(::getppid(), sizeof allowed, &allowed);
  for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && wanted-- == 0) {
      cpu_set_t one{};
      CPU_SET(cpu, &one);
      ::sched_setaffinity(0, sizeof one, &one);
      return;
    }
  }
  cli::fail("this needs two CPUs");
}

void compare(vl::Transport transport, std::string_view what, double most, const Prepare& prepare) {
  Child child([&](const Child::Announce& announce) {
    pin_to_nth_cpu(1);
    std::array sides{Side(transport), Side(transport)};
    for (Side& side : sides) {
      announce(side.worker.address().token());
      side.peer = side.worker.run(side.worker.accept());
      prepare(side, &side == &sides[1], "");
    }
    for (int turn = 0; turn < 2 * turns; ++turn) {
      Side& side = sides.at(static_cast<std::size_t>(turn % 2));
      side.worker.polling(vl::within(patience, bounce(side, false)));
    }
  });
  std::array sides{Side(transport), Side(transport)};
  for (Side& side : sides) {
    const std::string token = child.announcement(patience);
    pin_to_nth_cpu(0);
    side.peer = connect(side.worker, token);
    prepare(side, &side == &sides[1], token);
  }
  const auto microseconds = [](Side& side) {
    const Clock::time_point start = Clock::now();
    side.worker.polling(vl::within(patience, bounce(side, true)));
    return Seconds(Clock::now() - start).count() * 1e6 / round_trips;
  };
  std::vector<double> alone;
  std::vector<double> ratios;
  for (int turn = 0; turn < turns; ++turn) {
    alone.push_back(microseconds(sides[0]));
    ratios.push_back(microseconds(sides[1]) / alone.back());
  }
  child.join(patience);
  report(transport, what, median(ratios), most, fmt::format("over {:.2f} us", median(alone)));
}

void post_receives(Side& side, bool is_crowded, const std::string& /*token*/) {
  for (std::uint64_t index = 1; index <= (is_crowded ? 100'000 : 10); ++index) {
    side.waiting.spawn(side.worker.tag_recv(
        index << 16U, vl::TagMask{masks.at(index % masks.size())}, vl::MutableBytes()));
  }
}

vl::Task<> send_heavily(vl::Endpoint& peer, vl::Bytes data) {
  for (int count = 0; count < 3000; ++count) {
    co_await peer.tag_send(1, data.first(150));
  }
  co_await peer.tag_send(1, data);
}

vl::Task<> receive_heavily(vl::Endpoint& peer, vl::MutableBytes buffer) {
  for (int count = 0; count <= 3000; ++count) {
    co_await peer.tag_recv(1, buffer);
  }
}

void add_idle_endpoints(vl::Transport transport, Side& side, const std::string& token) {
  constexpr std::size_t count = 1000;
  const std::vector<std::byte> data(mebibyte);
  std::vector<std::byte> buffer(mebibyte);
  const std::size_t start = memory_status("VmRSS:");
  const auto kibibytes_each = [&] {
    return static_cast<double>(memory_status("VmRSS:") - start) / count / kibibyte;
  };
  while (side.idle.size() < count) {
    side.idle.push_back(token.empty() ? side.worker.run(side.worker.accept())
                                      : connect(side.worker, token));
  }
  const double when_new = kibibytes_each();
  for (vl::Endpoint& peer : side.idle) {
    side.worker.run(vl::when_all(send_heavily(peer, data), receive_heavily(peer, buffer)));
  }
  side.worker.run(vl::sleep_for(3s));
  if (token.empty()) {
    report(transport, "Memory for each of 1,000 idle endpoints, after heavy use (KiB)",
           kibibytes_each(), 64, fmt::format("{:.1f} KiB when new", when_new));
  }
}

}  // namespace

void measure_matching(vl::Transport transport) {
  compare(transport, "Round trip with 100,000 masked receives posted, over that with 10", 2,
          post_receives);
}

void measure_idle(vl::Transport transport) {
  compare(transport, "Round trip beside 1,000 idle endpoints, over that alone", 1.2,
          [&](Side& side, bool is_crowded, const std::string& token) {
            if (is_crowded) {
              add_idle_endpoints(transport, side, token);
            }
          });
}

}  // namespace scale
