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

/// A part of a worker's budget, out of which its peers get credit.
///
/// A peer's *share* is its unused credit and what it has left unread. A share may grow into all of
/// the pool but its reserve. The reserve is for small shares: each may have a sixteenth of what is
/// left of the reserve, so it takes hundreds of peers to use that up.
class CreditPool : NonMovable {
 public:
  struct Sizes {
    std::size_t total = 0;
    std::size_t reserve = 0;
    /// Peers that have not asked for credit get some only while less than this is promised.
    std::size_t unasked = 0;
    /// The n-th peer starts with this much, divided by n + 1.
    std::size_t first_windows = 0;
    /// What a busy peer's window is cut to when another peer is short of credit.
    std::size_t small_window = 0;
  };

  explicit CreditPool(const Sizes& sizes) noexcept : sizes_(sizes) {}

  [[nodiscard]] const Sizes& sizes() const noexcept { return sizes_; }
  [[nodiscard]] std::size_t held() const noexcept { return held_; }

  [[nodiscard]] std::size_t unpromised() const noexcept {
    return sizes_.total - std::min(promised_, sizes_.total);
  }

  /// Counts memory that belongs to no peer's share.
  void charge(std::size_t cost) noexcept;
  void discharge(std::size_t cost) noexcept;

  /// The program waits for more. That may earn credit for a notice, or for a long header.
  void retry_awaited() noexcept;

 private:
  friend RxCredits;

  /// By how much a share of this size may grow.
  [[nodiscard]] std::size_t room_for(std::size_t share) const noexcept;

  /// The window of a peer that has not asked for one.
  [[nodiscard]] std::size_t first_window() const noexcept;

  /// What an idle peer's window is cut to.
  [[nodiscard]] std::size_t idle_window() const noexcept;

  /// Has each peer that was refused served again, if it now can be.
  void review_waiting() noexcept;
  void change_promise(std::size_t from, std::size_t to) noexcept;
  void reclaim_large_windows() noexcept;

  Sizes sizes_;
  /// The sum of all shares, and the part of that which is in memory.
  std::size_t promised_ = 0;
  std::size_t held_ = 0;
  std::size_t freed_since_review_ = 0;
  /// The loop's tick in which a window that could not be filled last had the others cut.
  long reclaimed_in_ = 0;
  std::size_t peers_ = 0;
  std::size_t waiting_count_ = 0;
  List<RxCredits, WaitingForRoom> waiting_;
  /// Those that wait for room, or else for the program.
  List<RxCredits, WaitingForRoom> waiting_for_reader_;
  List<RxCredits, LargeWindow> large_windows_;
};

/// A worker's memory for what its program has not read yet. Announcements have a pool of their own,
/// so a sender that is refused credit for a message can still announce that message.
class CreditPools : NonMovable {
 public:
  static constexpr std::size_t min_total = 64 * kib;
  static constexpr std::size_t endless = std::size_t{1} << 62U;

  explicit CreditPools(std::size_t total) noexcept;

  [[nodiscard]] std::size_t total() const noexcept { return total_; }
  [[nodiscard]] std::size_t held() const noexcept { return data_.held() + rndv_.held(); }
  [[nodiscard]] std::size_t spare() const noexcept { return held() < total_ ? total_ - held() : 0; }

  /// For whole messages, streams and notices.
  CreditPool& data() noexcept { return data_; }
  CreditPool& rndv() noexcept { return rndv_; }

  /// One peer at a time may send a long header that its pool has no room for. Its turn ends when
  /// the header comes, or after 100 ms. Returns false if it is another peer's turn.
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
