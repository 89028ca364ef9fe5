#include <array>
#include <deque>
#include <map>
#include <string>

#include "scale.hpp"

// What 1 GiB of 1 KiB messages adds to a receiver that never has a receive posted ahead of them.

namespace scale {
namespace {

constexpr std::uint64_t total = std::uint64_t{1} << 20U;
using Message = std::array<std::uint64_t, kibibyte / 8>;

vl::Task<> send_all(vl::Endpoint& peer, std::uint64_t count) {
  Message message{};
  for (vl::Tag tag = 0; tag < count; ++tag) {
    message.fill(tag);
    co_await peer.tag_send(tag, vl::bytes_of(message));
  }
  co_await peer.close();
}

/// Ends when no more arrives.
vl::Task<> let_fill(vl::Worker& worker, Seconds lull) {
  for (std::size_t held = 0; held == 0 || held != worker.unmatched_bytes();) {
    held = worker.unmatched_bytes();
    co_await vl::sleep_for(lull);
  }
}

vl::Task<> receive_all(vl::Worker& worker) {
  std::map<vl::PeerId, vl::Tag> next;
  Message message{};
  Message expected{};
  co_await let_fill(worker, 500ms);
  for (std::uint64_t count = 1; count <= total; ++count) {
    co_await worker.tag_probe(0, vl::TagMask::any);
    const vl::TagInfo info =
        co_await worker.tag_recv(0, vl::TagMask::any, vl::mutable_bytes_of(message));
    expected.fill(next[info.sender]++);
    if (info.tag != expected[0] || info.length != sizeof message || message != expected) {
      cli::fail("a message is missing or wrong");
    }
    if (count % 16384 == 0 && count != total) {
      co_await let_fill(worker, 10ms);
    }
  }
}

void measure(vl::Transport transport, std::uint64_t sender_count) {
  vl::Worker worker(context_for(transport));
  const std::string token = worker.address().token();
  std::deque<Child> senders;
  while (senders.size() < sender_count) {
    senders.emplace_back([&](const Child::Announce& /*announce*/) {
      vl::Worker own(context_for(transport));
      vl::Endpoint peer = connect(own, token);
      own.run(send_all(peer, total / sender_count));
    });
  }
  const Growth growth;
  worker.run(vl::within(patience, receive_all(worker)));
  const std::size_t budget = vl::WorkerOptions().unmatched_budget / mebibyte;
  report(transport, fmt::format("Memory for a flood from {} (MiB)", sender_count),
         growth.mebibytes(), static_cast<double>(budget + 16),
         fmt::format("{} of {} messages were unmatched, and all arrived",
                     worker.counters().endpoints.unexpected_messages, total));
}

}  // namespace

void measure_flood(vl::Transport transport) {
  for (const std::uint64_t senders : {1U, 64U}) {
    // In a process whose heap is fresh.
    Child([&](const Child::Announce& /*announce*/) { measure(transport, senders); }).join(patience);
  }
}

}  // namespace scale
