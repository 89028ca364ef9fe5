#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "dropin/fork_handlers.hpp"

namespace verbline::dropin {
namespace {

using Handler = void (*)();

struct ForkHandlers {
  Handler prepare;
  Handler parent;
  Handler child;
  const ForkHandlers* older;
};

/// The list has no lock, because a thread may add to it while a prepare handler waits for that
/// thread.
std::atomic<const ForkHandlers*> newest_handlers;
/// The newest handlers that this thread's `fork` has prepared.
[[gnu::tls_model("initial-exec")]] thread_local const ForkHandlers* prepared_handlers;

void run_prepare_handlers() {
  prepared_handlers = newest_handlers;
  for (const ForkHandlers* each = prepared_handlers; each != nullptr; each = each->older) {
    if (each->prepare != nullptr) {
      each->prepare();
    }
  }
}

void run_oldest_first(const ForkHandlers* handlers, Handler ForkHandlers::* which) {
  if (handlers != nullptr) {
    run_oldest_first(handlers->older, which);
    if (handlers->*which != nullptr) {
      (handlers->*which)();
    }
  }
}

void install() {
  // An allocator such as jemalloc installs its handlers on first use. They must run after the
  // device's, which wait for calls that allocate.
  void* volatile first_allocation = std::malloc(1);
  std::free(first_allocation);
  ::pthread_atfork(
      run_prepare_handlers, [] { run_oldest_first(prepared_handlers, &ForkHandlers::parent); },
      [] { run_oldest_first(prepared_handlers, &ForkHandlers::child); });
}

}  // namespace
}  // namespace verbline::dropin

void verbline_install_fork_handlers() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  ::pthread_once(&once, verbline::dropin::install);
}

int verbline_add_fork_handlers(void (*prepare)(), void (*parent)(), void (*child)()) {
  using verbline::dropin::ForkHandlers;
  using verbline::dropin::newest_handlers;
  verbline_install_fork_handlers();
  void* memory = std::malloc(sizeof(ForkHandlers));
  if (memory == nullptr) {
    return ENOMEM;
  }
  auto* added = new (memory) ForkHandlers{prepare, parent, child, newest_handlers};
  while (!newest_handlers.compare_exchange_weak(added->older, added)) {
  }
  return 0;
}
