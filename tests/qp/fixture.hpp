#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "qp/requests.hpp"
#include "qp/side.hpp"

// The suite uses the public API alone, so that any back end can run it.

namespace verbline::test {

/// Add a back end here, and the whole suite runs on it.
std::vector<Route> back_ends();

/// For `retry_timeout`: one that a test waits out, and one that it must not need to unless there is
/// that departure.
inline constexpr std::chrono::milliseconds soon = 10ms;
std::chrono::milliseconds never(Departure but_for, std::chrono::milliseconds instead = 900ms);

/// What a request with a bad local key fails with.
Status bad_key_status(Opcode opcode);

/// What a send and its faulty receive fail with, where the rule is `usual`.
inline Status of_sender(Status usual) {
  return unless(Departure::receive_fault_status, Status::remote_operation_error, usual);
}
inline Status of_receive(Status usual) {
  return unless(Departure::receive_fault_status, Status::local_operation_error, usual);
}

/// The size of the fixture's memory.
inline constexpr std::size_t page = 4 * kib;

/// The id of the receives that the fixture posts.
inline constexpr std::uint64_t receive_id = 77;

/// Two connected queue pairs on two workers of this thread.
class Conformance : public RouteTest {
 protected:
  Conformance();

  /// Replaces the queue pairs, drops the events and restores the memory.
  void renew(const QueuePairOptions& near = {}, const QueuePairOptions& far = {});
  void renew_unconnected(const QueuePairOptions& near = {}, const QueuePairOptions& far = {});

  /// For a test that breaks a request behind a waiting send, and then posts the receive. Where that
  /// departs, it makes sure that the send is not tried again in between.
  void renew_for_late_fault();

  /// Runs `check` for each opcode, each time after `renew` with these options.
  void for_each(std::span<const Opcode> opcodes, const std::function<void(Opcode)>& check,
                const QueuePairOptions& near = {}, const QueuePairOptions& far = {});

  /// A request between `local` and the start of `target`. The window that it needs is made ready,
  /// but no receive is posted.
  WorkRequest request(Opcode opcode, BufferList local, RequestOptions options = {});

  /// The same for the first word of `source`.
  WorkRequest request(Opcode opcode, RequestOptions options = {});

  /// Posts a receive into `inbox`, if the opcode consumes one.
  void expect_message(Opcode opcode);

  /// Posts `faulty` unsignalled, with a write to `target` behind it. It must fail with `status`,
  /// the write must be flushed, and the queue pair must be in error.
  void expect_fails(const WorkRequest& faulty, Status status);

  /// The responder's `target` and `inbox` must be blank.
  void expect_untouched();

  /// Besides, it must be connected still, and have no completion or event.
  void expect_responder_unaware();

  /// The request must fail as one with a bad remote key does, on both sides, and move no byte.
  void expect_access_refused(Opcode opcode, LocalBuffer local, RemoteAddress remote);

  /// A send must get through in each direction.
  void expect_works();

  Side requester{route()};
  Side responder{route()};
  /// The requester's, holding `pattern(page)`.
  Memory source{requester.domain, page};
  /// The responder's, both blank.
  Memory target{responder.domain, page};
  Memory inbox{responder.domain, page};
  /// The window of the last `request` that needed one.
  MemoryWindow window;
};

}  // namespace verbline::test
