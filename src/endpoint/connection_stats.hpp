#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/access.hpp>
#include <verbline/counters.hpp>

namespace verbline::detail {

/// A connection's public counters, and its counts of the *counted frames*. Those are the frames
/// that `flush` and `close` confirm: eager messages, stream frames, `cancel`s, and the notices that
/// get no response.
class ConnectionStats {
 public:
  /// How many counted frames have been sent, and how many have been received in full.
  [[nodiscard]] std::uint64_t sent() const noexcept { return sent_; }
  [[nodiscard]] std::uint64_t received() const noexcept { return received_; }

  // An eager message

  void note_message_sent(std::size_t size) noexcept {
    ++sent_;
    counts_.bytes_sent += size;
  }
  void note_message_unsent(std::size_t size) noexcept {
    --sent_;
    counts_.bytes_sent -= size;
  }
  void note_message_received(std::size_t size) noexcept {
    ++received_;
    counts_.bytes_received += size;
  }

  // Any other counted frame

  void note_sent() noexcept {
    ++sent_;
    ++others_sent_;
  }
  void note_received() noexcept {
    ++received_;
    ++others_received_;
  }

  /// For everything that the other functions do not count.
  EndpointCounters& counts() noexcept { return counts_; }

  void count_moved(AccessPath path, std::uint64_t bytes) noexcept {
    switch (path) {
      case AccessPath::mapped:
        counts_.mapped_bytes += bytes;
        break;
      case AccessPath::kernel:
        counts_.kernel_bytes += bytes;
        break;
      case AccessPath::device:
        counts_.device_bytes += bytes;
        break;
      default:
        counts_.framed_bytes += bytes;
    }
  }

  [[nodiscard]] EndpointCounters totals() const noexcept {
    EndpointCounters totals = counts_;
    totals.messages_sent += sent_ - others_sent_;
    totals.messages_received += received_ - others_received_;
    return totals;
  }

 private:
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  EndpointCounters counts_;
  /// Eager messages are counted as the difference, which saves an increment on the fast path.
  std::uint64_t others_sent_ = 0;
  std::uint64_t others_received_ = 0;
};

}  // namespace verbline::detail
