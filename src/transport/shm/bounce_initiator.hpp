#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "transport/shm/bounce_server.hpp"
#include "transport/shm/range_list.hpp"

namespace verbline::detail::shm {

/// Copies to or from the peer's ordinary memory with the peer's help, in place of a kernel copy.
/// This side posts a `BounceRequest`. One side then fills this side's bounce buffer, while the
/// other side empties it.
///
/// The initiator never depends on the peer. If the peer does not accept the request within
/// microseconds, or stalls, the initiator cancels the request and leaves the rest to the kernel.
/// The peer copies in restartable sequences that check the request's state, as a mapped access
/// checks its key. So no byte of a cancelled request moves later, even if the peer was stopped.
class BounceInitiator : NonMovable {
 public:
  /// `server` is this side's own. It is served during each copy, since the peer may be waiting too.
  BounceInitiator(const Segment& segment, const ShmKeys& keys, int socket,
                  BounceServer& server) noexcept
      : segment_(&segment), keys_(&keys), socket_(socket), server_(&server) {}

  /// Copies as much as the peer helps with, and removes those bytes from the two lists.
  void copy(const Transfer& transfer, RangeList& local, RangeList& remote) noexcept;

  /// These two functions are as in `Link`.
  [[nodiscard]] bool has_trimmable_memory() const noexcept { return has_trimmable_memory_; }
  void trim() noexcept;

 private:
  class Request;

  const Segment* segment_;
  const ShmKeys* keys_;
  int socket_;
  BounceServer* server_;
  /// The start of the next request.
  std::uint64_t next_start_ = 0;
  bool has_trimmable_memory_ = false;
};

}  // namespace verbline::detail::shm
