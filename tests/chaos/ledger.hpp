#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace verbline::test {

/// Which messages have been sent and received on each connection of a run. It lies in memory that
/// all the processes share.
class Ledger {
 public:
  static constexpr std::size_t max_messages = 256;
  static constexpr std::size_t capacity = 1U << 16U;

  /// Gives a new connection its number, unless the ledger is full. `host` names the process that it
  /// leads to.
  std::optional<std::uint32_t> open(std::uint64_t host);

  /// The send of this message has succeeded.
  void note_sent(std::uint32_t connection, std::size_t message);

  /// Returns false if it had been received before.
  [[nodiscard]] bool note_received(std::uint32_t connection, std::size_t message);

  /// The sender's `close` has succeeded, so the connection was neither lost nor aborted.
  void note_closed(std::uint32_t connection) { entries_.at(connection).is_closed = true; }

  struct Totals {
    std::uint64_t delivered = 0;
    std::uint64_t lost = 0;
  };

  /// Counts the messages that were sent on the closed connections to `host`, which has read all
  /// that it had.
  [[nodiscard]] Totals totals(std::uint64_t host) const;

 private:
  using Bits = std::array<std::atomic<std::uint64_t>, max_messages / 64>;

  struct Entry {
    std::atomic<std::uint64_t> host = 0;
    std::atomic<bool> is_closed = false;
    Bits sent{};
    Bits received{};
  };

  std::atomic<std::uint32_t> count_ = 0;
  std::array<Entry, capacity> entries_;
};

}  // namespace verbline::test
