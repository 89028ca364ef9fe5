#pragma once

#include <pthread.h>

#include "dropin/core_api.hpp"

namespace verbline::dropin {

/// Loads the core from the folder of the calling library. If that fails, returns null and sets
/// `error` to the reason, which is valid until the thread next calls the dynamic loader.
const CoreApi* load_core(const char*& error);

/// The core, which the first call loads. If that fails, returns null with `errno` set to ELIBACC,
/// and the first failure prints the reason.
const CoreApi* core();

/// Keeps the calling thread from being cancelled. These libraries are built without exceptions, so
/// cancellation would not run their destructors or finish their updates.
class CancellationDisabled {
 public:
  CancellationDisabled() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  CancellationDisabled(const CancellationDisabled&) = delete;
  CancellationDisabled& operator=(const CancellationDisabled&) = delete;
  ~CancellationDisabled() { ::pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace verbline::dropin
