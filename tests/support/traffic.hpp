#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>
#include <verbline/verbline.hpp>

#include "support/fixture.hpp"
#include "support/queue_end.hpp"

// Streams of operations that check their own data. The memory that they reach starts with a
// counter.

namespace verbline::test {

/// Each route with each backing, also where that should make no difference.
std::vector<Route> routes_with_every_backing();

/// The counter at `offset`.
std::uint64_t& word_in(MutableBytes memory, std::size_t offset = 0);

/// Whether a stream goes on to the round with this number.
using More = std::function<bool(std::uint32_t round)>;
More rounds(std::uint32_t count);

/// The size of a round's data. It takes turns among short and long ones, up to `longest_round`.
std::size_t size_of_round(std::uint32_t round);
inline constexpr std::size_t longest_round = 300 * kib;

/// How much memory a stream needs, on both sides.
inline constexpr std::size_t stream_room = 1 * mib;

inline constexpr Access every_right = Access::read | Access::write | Access::atomic;

/// Each round writes, reads that back, and adds 1 to the counter, which nobody else may change.
Task<> stream_transfers(Endpoint& peer, RemoteMemory memory, More more);

/// The same on a queue pair. Each round also sends a message, and an empty one follows the last.
Task<> stream_requests(QueueEnd& own, RemoteAddress memory, More more);

/// The target of `stream_requests` posts receives once, and then takes the messages up to the last.
/// That gives their number.
void post_stream_receives(QueueEnd& own);
Task<std::uint32_t> take_stream_sends(QueueEnd& own);

/// A tagged message for each round, and an empty one after the last.
Task<> stream_messages(Endpoint& peer, Tag tag, More more);
Task<std::uint32_t> take_stream_messages(Worker& worker, Tag tag);

/// Adds 1 to the counter `count` times, with many in flight, and gives the sum of its old values.
Task<std::uint64_t> count_up(Endpoint& peer, RemoteMemory memory, std::size_t count);

// Compiled once, in traffic.cpp.
extern template class Pending<std::uint32_t>;
extern template class Pending<std::uint64_t>;
extern template Pending<std::uint32_t>::Pending(Worker&, Task<std::uint32_t>);
extern template Pending<std::uint64_t>::Pending(Worker&, RemoteAtomic);

}  // namespace verbline::test
