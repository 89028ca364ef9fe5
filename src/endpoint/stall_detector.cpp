#include "endpoint/stall_detector.hpp"

#include <chrono>

#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

void StallDetector::enable() { timer_.emplace(connection_->loop(), *this); }

void StallDetector::watch() {
  constexpr std::chrono::milliseconds tick(250);
  if (timer_ && !is_stalled()) {
    timer_->start(tick);
  }
}

void StallDetector::restart() {
  const bool was_stalled = is_stalled();
  silent_ticks_ = 0;
  watch();
  if (was_stalled) {
    TagMatcher& tags = connection_->tables().tags();
    tags.unexpected().forget_stalls();
    tags.yield_stalled_receives();
  }
}

void StallDetector::on_tick() {
  Connection& connection = *connection_;
  // Evaluate this first, because the `want_to_send` below would count as data being moved.
  const bool is_moving = silent_ticks_ + 1 >= ticks_to_stall && connection.is_closing() &&
                         connection.disconnect().is_moving_data();
  if (connection.credits().rx(CreditKind::rndv).pending_request() != nullptr) {
    // Another peer's turn to send a long header may have run out.
    connection.want_to_send();
  }
  const bool awaits_frames = connection.receiver().awaits_frames();
  if (connection.tx_queue().is_sealed() || (!awaits_frames && !connection.is_closing())) {
    silent_ticks_ = 0;
    return;
  }
  ++silent_ticks_;
  watch();
  if (!is_stalled()) {
    return;
  }
  if (awaits_frames) {
    // The `pong` shows when the peer is back, even if no other frame is due by then.
    connection.control(frame(FrameType::ping));
    connection.receiver().yield_receives();
  } else if (is_moving) {
    restart();
  } else {
    connection.disconnect().send_closing();
  }
}

}  // namespace verbline::detail
