#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <verbline/descriptor.hpp>

#include "chaos/ledger.hpp"

namespace verbline::test {

inline constexpr std::size_t actor_count = 4;

/// What is tallied, so that a run which did nothing cannot pass.
enum class Deed : std::uint8_t {
  connect,
  close,
  flush,
  send,
  receive,
  active_message,
  stream,
  write,
  read,
  atomic,
  notice,
  revoke,
  queue_pair,
  idle_connect,
  call,
  long_request,
  long_response,
  respond,
  /// A write with a notice through a lease, on a path without frames if the route has one.
  leased_write,
  lease_notice,
  lease_revoked,
  lease_expired,
  confirm,
  /// The owner has watched the memory after a cancelled write was confirmed.
  cancel_watched,
  // Failures
  cancelled,
  destroyed,
  receive_given_up,
  denied,
  lost,
  call_timed_out,
  late_response,
  lease_denied,
};

inline constexpr std::array<std::string_view, 32> deed_names{
    "connect",       "close",         "flush",
    "send",          "receive",       "active_message",
    "stream",        "write",         "read",
    "atomic",        "notice",        "revoke",
    "queue_pair",    "idle_connect",  "call",
    "long_request",  "long_response", "respond",
    "leased_write",  "lease_notice",  "lease_revoked",
    "lease_expired", "confirm",       "cancel_watched",
    "cancelled",     "destroyed",     "receive_given_up",
    "denied",        "lost",          "call_timed_out",
    "late_response", "lease_denied"};

/// A descriptor that one process posts and others read. Its checksum shows a torn one.
class Poster {
 public:
  void post(const Descriptor& descriptor);
  [[nodiscard]] std::optional<Descriptor> read() const;

 private:
  std::array<char, 1024> token_{};
};

/// A name for the process that a worker's address belongs to.
std::uint64_t host_of(const Descriptor& address);

/// Memory that the test shares with all its actors, and that outlasts any of them.
struct Board {
  enum class Phase : std::uint8_t { playing, finishing, leaving };

  struct Seat {
    Poster address;
    /// One for each `Backing`.
    std::array<Poster, 3> grants;
    std::atomic<std::uint16_t> port = 0;
    std::atomic<bool> has_finished = false;
  };

  static std::shared_ptr<Board> create();

  void tally(Deed deed) { ++tallies[static_cast<std::size_t>(deed)]; }

  std::atomic<Phase> phase = Phase::playing;
  std::array<Seat, actor_count> seats;
  std::array<std::atomic<std::uint64_t>, deed_names.size()> tallies{};
  Ledger ledger;
  /// Each entry is a lease, and its messages are the notices of its writes. The owner closes the
  /// entry once `next_notice` has failed. All entries have the host `any_host`.
  Ledger notices;
  static constexpr std::uint64_t any_host = 0;
  /// For each entry of `notices`: the number of the last write through the lease, once that write
  /// has been cancelled and `confirm_cancelled` has succeeded. A message could not tell the owner,
  /// because it would arrive behind the frames of the write.
  std::array<std::atomic<std::uint8_t>, Ledger::capacity> confirmed_writes{};
};

}  // namespace verbline::test
