#pragma once

#include <cstddef>
#include <cstdint>

#include "transport/shm/assist_server.hpp"
#include "transport/shm/range_list.hpp"
#include "util/skip_backoff.hpp"

namespace verbline::detail::shm {

/// Asks the peer to help with a copy of the peer's ordinary memory, by posting an `AssistRequest`.
///
/// The initiator needs no help from the peer, and waits for no stopped peer. If the peer does not
/// accept the request within microseconds, or stalls, the initiator cancels the request and does
/// the rest itself. Each of the peer's copies checks the request's state, as an access checks its
/// key. So no byte of a cancelled request moves later, even if the peer was stopped.
class AssistInitiator : NonMovable {
 public:
  /// `server` is this side's own. It is served while a read waits, since the peer may be waiting
  /// too.
  AssistInitiator(const Segment& segment, const ShmKeys& keys, int socket,
                  AssistServer& server) noexcept
      : segment_(&segment),
        request_(&segment.own_request()),
        keys_(&keys),
        socket_(socket),
        server_(&server) {}

  /// Empties the bounce buffer while the peer fills it, for as long as the peer helps. Removes the
  /// bytes that have been read from the two lists.
  void read_through_bounce_buffer(std::uint64_t key, RangeList& local, RangeList& remote) noexcept;

  enum class Ending : std::uint8_t {
    untouched,             ///< The peer has not accepted the request.
    given_up,              ///< The peer may have moved some of the bytes.
    finished_before_wait,  ///< The peer finished before the call.
    finished_during_wait,  ///< The peer finished during the call.
  };

  /// Asks the peer to make one kernel copy. `finish_kernel_copy` must follow, after which the peer
  /// moves no more bytes.
  void post_kernel_copy(Direction direction, std::uint64_t key, const RangeList& local,
                        const RangeList& remote) noexcept;
  Ending finish_kernel_copy() noexcept;

  /// For staging, while no read uses the buffer.
  MutableBytes borrow_bounce_buffer() noexcept {
    has_trimmable_memory_ = true;
    return segment_->own_bounce_buffer();
  }

  /// These two functions are as in `Link`.
  [[nodiscard]] bool has_trimmable_memory() const noexcept { return has_trimmable_memory_; }
  void trim() noexcept;

 private:
  enum class Peer : std::uint8_t { polling, woken, left_asleep };

  /// Wakes the peer if it is asleep. A peer that keeps being woken without helping is woken
  /// ever more rarely, since its progress thread takes time from its program.
  Peer wake_peer() noexcept;
  void post(AssistRequest::Kind kind, std::uint64_t key, const RangeList& remote) noexcept;
  /// Returns the phase that the request was in.
  std::uint64_t cancel() noexcept;
  [[nodiscard]] std::uint64_t phase() const noexcept;
  /// How many bytes of the request the peer has copied.
  [[nodiscard]] std::size_t peer_progress() const noexcept;

  const Segment* segment_;
  AssistRequest* request_;
  const ShmKeys* keys_;
  int socket_;
  AssistServer* server_;
  SkipBackoff waking_;
  // The latest request
  AssistRequest::Kind kind_ = AssistRequest::Kind::bounce_read;
  std::uint64_t start_ = 0;
  std::size_t size_ = 0;
  bool has_trimmable_memory_ = false;
};

}  // namespace verbline::detail::shm
