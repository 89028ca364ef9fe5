#include "dropin/facade/core_loader.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "dropin/facade/own_folder.hpp"

namespace verbline::dropin {
namespace {

std::atomic<const CoreApi*> loaded_core;
std::atomic<bool> has_reported_failure;

}  // namespace

[[gnu::noinline]] const CoreApi* load_core(const char*& error) {
  const CancellationDisabled cancellation_disabled;
  PathBuffer path;
  if (!find_own_folder(path) || !append(path, core_file)) {
    error = "cannot find the folder of Verbline's libraries";
    return nullptr;
  }
  void* library = ::dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  const void* api = library == nullptr ? nullptr : ::dlsym(library, core_api_symbol);
  if (api == nullptr) {
    error = ::dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps a message for each thread.
  }
  return static_cast<const CoreApi*>(api);
}

const CoreApi* core() {
  const CoreApi* api = loaded_core.load(std::memory_order_acquire);
  if (api != nullptr) {
    return api;
  }
  // Threads that get here together all load the same library, so no lock is needed.
  const char* error = nullptr;
  api = load_core(error);
  if (api != nullptr) {
    loaded_core.store(api, std::memory_order_release);
    return api;
  }
  if (!has_reported_failure.exchange(true)) {
    ::dprintf(STDERR_FILENO, "verbline: cannot load the software RDMA device: %s\n", error);
  }
  errno = ELIBACC;
  return nullptr;
}

}  // namespace verbline::dropin
