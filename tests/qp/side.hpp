#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>
#include <verbline/verbline.hpp>

#include "support/fixture.hpp"

namespace verbline::test {

bool operator==(const Outcome& outcome, Status status);

inline constexpr MemoryAccess remote_rights =
    MemoryAccess::remote_write | MemoryAccess::remote_read | MemoryAccess::remote_atomic;
inline constexpr MemoryAccess all_rights =
    remote_rights | MemoryAccess::local_write | MemoryAccess::bind_window;

MemoryAccess without(MemoryAccess rights, MemoryAccess lacking);

std::uint64_t word_at(Bytes bytes, std::size_t offset = 0);
void set_word(MutableBytes bytes, std::size_t offset, std::uint64_t value);

/// Registered memory that starts out blank.
struct Memory {
  Memory(ProtectionDomain& domain, std::size_t size, MemoryAccess access = all_rights);

  [[nodiscard]] LocalBuffer local() const { return region.local(); }
  [[nodiscard]] LocalBuffer local(std::size_t offset, std::size_t length) const {
    return region.local(offset, length);
  }
  [[nodiscard]] RemoteAddress remote(std::size_t offset = 0) const { return region.remote(offset); }
  [[nodiscard]] Bytes part(std::size_t offset, std::size_t length) const {
    return Bytes(bytes).subspan(offset, length);
  }

  /// Whether `data` lies at `offset`, and all the rest is blank.
  [[nodiscard]] testing::AssertionResult holds_only(Bytes data, std::size_t offset = 0) const;

  Buffer bytes;
  MemoryRegion region;
};

/// The first word of some memory, under keys that must not work.
struct Miskeyed {
  const char* why;
  LocalBuffer local;
  RemoteAddress remote;
};

/// A worker with all that one end of a connection needs. `qp` starts out empty.
class Side {
 public:
  explicit Side(const Route& route, Helped helped = Helped::no);

  /// A queue pair that completes on this side's queues, unless `options` name others.
  QueuePair make(QueuePairOptions options = {});

  /// These wait for the oldest.
  Completion next_send();
  Completion next_receive();
  AsyncEvent next_event();

  /// Whether the oldest completion is this one, and of `qp`.
  testing::AssertionResult sent(std::uint64_t id, Status status = Status::success);
  testing::AssertionResult received(std::uint64_t id, Status status = Status::success);

  /// Whether the oldest event is this one, and of `qp`.
  testing::AssertionResult reports(AsyncEvent::Kind kind);

  /// Whether there is no completion, or neither that nor an event, once the nodes have settled.
  testing::AssertionResult has_no_completion();
  testing::AssertionResult is_quiet();

  /// Whether `qp` is in error. A card may tell the peer of a fault a moment before it is.
  testing::AssertionResult has_failed();

  /// Awaits a request on `qp`.
  Outcome run(const WorkRequest& request);
  Pending<Completion> start(const WorkRequest& request);
  Pending<Completion> start_receive(BufferList buffers);

  void post_receive(BufferList buffers, std::uint64_t id);

  /// Binds `window` through `qp`, and gives the address of the range's first byte.
  RemoteAddress bind(const MemoryWindow& window, LocalBuffer range,
                     MemoryAccess access = remote_rights, std::uint8_t tag = 1);

  std::vector<Miskeyed> miskeyed(Memory& memory);

  Node node;
  ProtectionDomain domain{node};
  CompletionQueue send_cq{node, 4096};
  CompletionQueue receive_cq{node, 4096};
  QueuePair qp;

 private:
  std::vector<MemoryRegion> foreign_regions_;
  ProtectionDomain foreign_domain_{node};
};

/// Connects them by descriptor, and waits until each has reached the other.
void connect(QueuePair& one, QueuePair& other);

/// Takes the completions that `queue` has now.
std::vector<Completion> drain(CompletionQueue& queue);

}  // namespace verbline::test
