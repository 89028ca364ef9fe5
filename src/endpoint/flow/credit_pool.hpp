#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <verbline/detail/list.hpp>
#include <verbline/detail/ref.hpp>
#include <verbline/peer_id.hpp>

#include "util/units.hpp"

namespace verbline::detail {

class RxCredits;
struct WaitingForRoom;
struct LargeWindow;

/// A part of a worker's memory budget, from which its peers get credit.
///
/// A peer's *quota* is its unused credit plus its unread data. The sum of all quotas is the
/// *promised* memory. A quota may grow into all of the pool except the reserve. The reserve is for
/// small quotas: each may have a sixteenth of what is left of the reserve, so it takes hundreds of
/// peers to use the reserve up.
class CreditPool : NonMovable {
 public:
  struct Sizes {
    std::size_t total = 0;
    std::size_t reserve = 0;
    /// A peer that has not requested credit gets some only while less than this is promised.
    std::size_t unsolicited = 0;
    /// The initial window of the n-th peer is this value divided by n + 1.
    std::size_t first_windows = 0;
    /// The size to which a busy peer's window is cut when another peer is short of credit.
    std::size_t small_window = 0;
  };

  explicit CreditPool(const Sizes& sizes) noexcept : sizes_(sizes) {}

  [[nodiscard]] const Sizes& sizes() const noexcept { return sizes_; }
  [[nodiscard]] std::size_t held() const noexcept { return held_; }

  [[nodiscard]] std::size_t unpromised() const noexcept {
    return sizes_.total - std::min(promised_, sizes_.total);
  }

  /// Accounts for memory that belongs to no peer's quota.
  void charge(std::size_t cost) noexcept;
  void discharge(std::size_t cost) noexcept;

  /// Retries the refused requests for a notice or for a long header. Call it when the program waits
  /// for more data, because such a request may then be guaranteed credit.
  void retry_awaited() noexcept;

 private:
  friend RxCredits;

  /// By how much a quota of this size may grow.
  [[nodiscard]] std::size_t room_for(std::size_t quota) const noexcept;

  /// The window of a peer that has not requested credit.
  [[nodiscard]] std::size_t first_window() const noexcept;

  /// The size to which an idle peer's window is cut.
  [[nodiscard]] std::size_t idle_window() const noexcept;

  /// Retries the request of each peer that was refused.
  void review_waiting() noexcept;
  void change_promise(std::size_t from, std::size_t to) noexcept;
  void reclaim_large_windows() noexcept;

  Sizes sizes_;
  /// The sum of all quotas, and the part of that sum which is unread data in memory.
  std::size_t promised_ = 0;
  std::size_t held_ = 0;
  std::size_t freed_since_review_ = 0;
  /// The tick of the loop in which a window that could not be filled last caused the large windows
  /// to be cut. That is done at most once in a tick.
  long reclaimed_in_ = 0;
  std::size_t peers_ = 0;
  std::size_t waiting_count_ = 0;
  List<RxCredits, WaitingForRoom> waiting_;
  /// The refused peers that can be served either when the pool has room or when the program reads.
  List<RxCredits, WaitingForRoom> waiting_for_reader_;
  List<RxCredits, LargeWindow> large_windows_;
};

/// A worker's memory budget for data that its program has not read yet. RTSs have a pool of their
/// own, so a sender that is refused credit for an eager message can still send that message by
/// rendezvous.
class CreditPools : NonMovable {
 public:
  static constexpr std::size_t min_total = 64 * kib;
  static constexpr std::size_t unlimited = std::size_t{1} << 62U;

  explicit CreditPools(std::size_t total) noexcept;

  [[nodiscard]] std::size_t total() const noexcept { return total_; }
  [[nodiscard]] std::size_t held() const noexcept { return data_.held() + rndv_.held(); }
  [[nodiscard]] std::size_t spare() const noexcept { return held() < total_ ? total_ - held() : 0; }

  /// The pool for eager messages, streams and notices.
  CreditPool& data() noexcept { return data_; }
  CreditPool& rndv() noexcept { return rndv_; }

  /// One peer at a time may send an RTS with a long header that the pool has no room for. The
  /// peer's turn ends when the header arrives, or after 100 ms. Returns false if it is another
  /// peer's turn.
  bool begin_header_turn(PeerId peer) noexcept;
  void end_header_turn(PeerId peer) noexcept;

 private:
  std::size_t total_;
  CreditPool data_;
  CreditPool rndv_;
  PeerId header_turn_ = PeerId::none;
  std::chrono::steady_clock::time_point header_turn_end_;
};

}  // namespace verbline::detail
