#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/verbline.hpp>

#include "support/data.hpp"
#include "support/node.hpp"
#include "support/peer.hpp"

namespace verbline::test {

/// A queue pair, one queue for all its completions, and zeroed memory that allows everything.
struct QueueEnd {
  QueueEnd(Worker& worker, std::size_t size, QueuePairOptions options = {});

  /// Connects both, when they are in one thread.
  void connect(QueueEnd& other);

  /// Connects to the end that does the same across `line`, and gives the address of its memory.
  RemoteAddress connect(Channel& line);

  Buffer bytes;
  ProtectionDomain domain;
  MemoryRegion region;
  CompletionQueue completions;
  QueuePair pair;
};

void tell_address(const Channel& line, RemoteAddress address);
RemoteAddress hear_address(Channel& line);

testing::AssertionResult failed_as(const Outcome& outcome, Status status);

// Compiled once, in queue_end.cpp.
extern template class Pending<Completion>;
extern template Pending<Completion>::Pending(Worker&, QueuePairExecute);
extern template Pending<Completion>::Pending(Worker&, Task<Completion>);

}  // namespace verbline::test
