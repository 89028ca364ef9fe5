#include "dropin/fork_handlers.hpp"

// The linker sends each `pthread_atfork` of the core to `wrapped_atfork`.

extern "C" {

int real_atfork(void (*prepare)(), void (*parent)(), void (*child)()) asm("__real_pthread_atfork");
int wrapped_atfork(void (*prepare)(), void (*parent)(),
                   void (*child)()) asm("__wrap_pthread_atfork");

[[gnu::used]] int wrapped_atfork(void (*prepare)(), void (*parent)(), void (*child)()) {
  return verbline_add_fork_handlers != nullptr ? verbline_add_fork_handlers(prepare, parent, child)
                                               : real_atfork(prepare, parent, child);
}
}
