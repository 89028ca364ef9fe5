#pragma once

#include <pthread.h>

namespace verbline::dropin {

/// Returns the previous state of the calling thread.
inline int disable_cancellation() noexcept {
  int previous = PTHREAD_CANCEL_ENABLE;
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
  return previous;
}

/// Keeps the calling thread from being cancelled in the middle of an update. The facades are built
/// without exceptions, so there cancellation would not even run destructors.
class CancellationDisabled {
 public:
  CancellationDisabled() = default;
  CancellationDisabled(const CancellationDisabled&) = delete;
  CancellationDisabled& operator=(const CancellationDisabled&) = delete;
  ~CancellationDisabled() { ::pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = disable_cancellation();
};

}  // namespace verbline::dropin
