#pragma once

// `fork` runs prepare handlers in the reverse order of their installation. The device's handlers
// must run after the program's, which may wait for a thread that is calling the device. The core is
// loaded too late for that, so the shim installs one set of handlers early, and calls the device's
// handlers from them. The functions are weak, because a script may have dropped the shim.

extern "C" {

/// Installs the shim's handlers, unless that has been done.
[[gnu::weak, gnu::visibility("default")]] void verbline_install_fork_handlers();

/// As `pthread_atfork`, but as if it were called when the shim's handlers were installed.
[[gnu::weak, gnu::visibility("default")]] int verbline_add_fork_handlers(void (*prepare)(),
                                                                         void (*parent)(),
                                                                         void (*child)());
}
