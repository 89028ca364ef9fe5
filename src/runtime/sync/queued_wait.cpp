#include <chrono>
#include <verbline/detail/queued_wait.hpp>

#include "util/errors.hpp"

namespace verbline::detail {

void QueuedWait::succeed() noexcept {
  leave_queue();
  finish();
}

void QueuedWait::fail_closed(const char* cause) {
  leave_queue();
  fail(make_error(Errc::closed, "{}: {}", name_, cause));
}

void QueuedWait::stop(Errc why) {
  leave_queue();
  fail(stopped_error(name_, why));
}

void QueuedWait::start_timer() {
  constexpr Clock::time_point never(std::chrono::years(200));
  scheduler().start_timer(*this, never);
}

void QueuedWait::leave_queue() noexcept {
  if (linked()) {
    unlink();
    scheduler().stop_timer(*this);
  }
}

}  // namespace verbline::detail
