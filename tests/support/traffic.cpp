#include "support/traffic.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace verbline::test {
namespace {

// Where things lie in a stream's memory.
constexpr std::size_t data_at = 8;
constexpr std::size_t copy_at = data_at + longest_round;
constexpr std::size_t slots_at = copy_at + longest_round;
constexpr std::size_t slot_count = 64;
constexpr std::size_t slot_size = 1000;
static_assert(slots_at + (slot_count * slot_size) <= stream_room);

void post_slot(QueueEnd& own, std::size_t slot) {
  own.pair.post(
      ReceiveWorkRequest(own.region.local(slots_at + (slot * slot_size), slot_size), slot));
}

}  // namespace

std::vector<Route> routes_with_every_backing() {
  std::vector<Route> all;
  for (const Route& route : routes()) {
    for (const auto& [name, backing] :
         {std::pair("_allocated", Backing::allocated),
          std::pair("_registered", Backing::registered), std::pair("_strict", Backing::strict)}) {
      all.push_back({route.name + name, route.transport, route.direct, backing});
    }
  }
  return all;
}

std::uint64_t& word_in(MutableBytes memory, std::size_t offset) {
  return *reinterpret_cast<std::uint64_t*>(&memory[offset]);
}

More rounds(std::uint32_t count) {
  return [count](std::uint32_t round) { return round < count; };
}

std::size_t size_of_round(std::uint32_t round) {
  constexpr std::array<std::size_t, 5> sizes{4 * kib, 1, longest_round, 100, 40 * kib};
  return sizes[round % sizes.size()];
}

Task<> stream_transfers(Endpoint& peer, RemoteMemory memory, More more) {
  const std::uint64_t first = co_await peer.fetch_add(memory, 0, 0);
  for (std::uint32_t round = 0; more(round); ++round) {
    const Buffer data = pattern(size_of_round(round), round);
    Buffer copy = blank(data.size());
    co_await peer.write(memory, data_at, data);
    co_await peer.read(memory, data_at, copy);
    const std::uint64_t old = co_await peer.fetch_add(memory, 0, 1);
    EXPECT_TRUE(same(copy, data)) << "in round " << round;
    EXPECT_EQ(old, first + round);
  }
}

Task<> stream_requests(QueueEnd& own, RemoteAddress memory, More more) {
  for (std::uint32_t round = 0; more(round); ++round) {
    const std::size_t size = size_of_round(round);
    const MutableBytes data = own.region.bytes().subspan(data_at, size);
    fill_pattern(data, round);
    // Unsignalled, so that they are in flight together and only their order keeps the copy right.
    own.pair.post(WorkRequest::write(own.region.local(data_at, size), memory + data_at));
    own.pair.post(WorkRequest::read(own.region.local(copy_at, size), memory + data_at));
    own.pair.post(WorkRequest::fetch_add(own.region.local(0, 8), memory, 1));
    const LocalBuffer message = own.region.local(data_at, std::min(size, slot_size));
    co_await own.pair.execute(WorkRequest::send_with_immediate(message, round));
    EXPECT_TRUE(same(own.region.bytes().subspan(copy_at, size), data)) << "in round " << round;
    EXPECT_EQ(word_in(own.bytes), round);
  }
  co_await own.pair.execute(WorkRequest::send(BufferList()));
}

void post_stream_receives(QueueEnd& own) {
  for (std::size_t slot = 0; slot < slot_count; ++slot) {
    post_slot(own, slot);
  }
}

Task<std::uint32_t> take_stream_sends(QueueEnd& own) {
  for (std::uint32_t round = 0;; ++round) {
    const Completion done = co_await own.completions.next();
    EXPECT_EQ(done.status, Status::success);
    if (done.status != Status::success || done.length == 0) {
      co_return round;
    }
    EXPECT_EQ(done.id, round % slot_count);
    EXPECT_EQ(done.immediate, round);
    EXPECT_TRUE(same(own.region.bytes().subspan(slots_at + (done.id * slot_size), done.length),
                     pattern(std::min(size_of_round(round), slot_size), round)));
    post_slot(own, done.id);
  }
}

Task<> stream_messages(Endpoint& peer, Tag tag, More more) {
  for (std::uint32_t round = 0; more(round); ++round) {
    const Buffer data = pattern(size_of_round(round), round);
    co_await peer.tag_send(tag, data);
  }
  co_await peer.tag_send(tag, Bytes());
}

Task<std::uint32_t> take_stream_messages(Worker& worker, Tag tag) {
  Buffer buffer(longest_round);
  for (std::uint32_t round = 0;; ++round) {
    const TagInfo info = co_await worker.tag_recv(tag, buffer);
    if (info.length == 0) {
      co_return round;
    }
    EXPECT_TRUE(same(Bytes(buffer).first(info.length), pattern(size_of_round(round), round)))
        << "in round " << round;
  }
}

Task<std::uint64_t> count_up(Endpoint& peer, RemoteMemory memory, std::size_t count) {
  std::uint64_t sum = 0;
  while (count > 0) {
    std::vector<RemoteAtomic> additions;
    for (; count > 0 && additions.size() < 250; --count) {
      additions.push_back(peer.fetch_add(memory, 0, 1));
    }
    const std::vector<std::uint64_t> old = co_await when_all(std::move(additions));
    sum = std::accumulate(old.begin(), old.end(), sum);
  }
  co_return sum;
}

template class Pending<std::uint32_t>;
template class Pending<std::uint64_t>;
template Pending<std::uint32_t>::Pending(Worker&, Task<std::uint32_t>);
template Pending<std::uint64_t>::Pending(Worker&, RemoteAtomic);

}  // namespace verbline::test
