#include "util/os/close_on_fork.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <vector>

namespace verbline::detail {
namespace {

struct ForkList {
  /// Indexed by fd.
  std::vector<bool> fds;
  std::map<std::byte*, std::size_t> mappings;
};

constinit std::mutex fork_list_mutex;
/// It is never destroyed, since a static object of the application may own a worker.
constinit ForkList* fork_list = nullptr;

template <class Change>
void change_fork_list(const Change& change) {
  const NoFork no_fork(NoFork::During::resource_change);
  const std::lock_guard lock(fork_list_mutex);
  if (fork_list == nullptr) {
    fork_list = new ForkList;
  }
  change(*fork_list);
}

}  // namespace

CloseOnFork::CloseOnFork(int fd) {
  if (fd > STDERR_FILENO) {
    change_fork_list([index = static_cast<std::size_t>(fd)](ForkList& list) {
      if (index >= list.fds.size()) {
        list.fds.resize(2 * index);
      }
      list.fds[index] = true;
    });
    fd_ = fd;
  }
}

CloseOnFork::~CloseOnFork() {
  if (fd_ >= 0 && !generation_.forked()) {
    change_fork_list([this](ForkList& list) { list.fds[static_cast<std::size_t>(fd_)] = false; });
  }
}

void replace_on_fork(MutableBytes mapping) {
  change_fork_list([&](ForkList& list) { list.mappings[mapping.data()] = mapping.size(); });
}

void cancel_replace_on_fork(MutableBytes mapping) noexcept {
  change_fork_list([&](ForkList& list) { list.mappings.erase(mapping.data()); });
}

void drop_parents_resources() noexcept {
  if (fork_list == nullptr) {
    return;
  }
  for (std::size_t fd = 0; fd < fork_list->fds.size(); ++fd) {
    if (fork_list->fds[fd]) {
      ::close(static_cast<int>(fd));
    }
  }
  for (const auto& [start, size] : fork_list->mappings) {
    // If this fails, the child keeps the parent's pages allocated, which harms no peer.
    [[maybe_unused]] const void* zeros =
        ::mmap(start, size, PROT_READ | PROT_WRITE,
               MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  }
  fork_list->fds.clear();
  fork_list->mappings.clear();
}

}  // namespace verbline::detail
