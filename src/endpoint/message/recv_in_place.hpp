#pragma once

namespace verbline::detail {

/// Decides whether a frame that has no posted receive stays in its link.
///
/// When a poll has just completed a receive, the task that it wakes will likely post another.
/// Queueing the next message as unexpected would cost a copy and an allocation, so the poll stops
/// at that frame instead, and `WorkerTables::paused_connection` points to the connection. The next
/// `tag_recv` or `am_recv` then takes the frame directly from the link, through `take_frame`.
///
/// A slow task must not delay the frames that follow, so this lasts only within one tick of the
/// loop's coarse clock, and only while each poll has a match.
class RecvInPlace {
 public:
  void note_matched() noexcept { has_matched_ = true; }
  [[nodiscard]] bool has_matched() const noexcept { return has_matched_; }

  void on_polled(long tick) noexcept {
    has_matched_ = false;
    polled_at_ = tick;
  }

  [[nodiscard]] bool expects_receives(long tick) const noexcept {
    return has_matched_ && polled_at_ == tick;
  }

 private:
  bool has_matched_ = false;
  long polled_at_ = 0;
};

}  // namespace verbline::detail
