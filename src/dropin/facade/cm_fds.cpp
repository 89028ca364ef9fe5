#include "dropin/facade/cm_fds.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

#include "dropin/facade/core_loader.hpp"
#include "dropin/fork_handlers.hpp"

// This file makes system calls directly where the function of libc would lead back into the shim.

namespace verbline::dropin {
namespace {

struct alignas(8) Entry {
  CmChannelId channel;
  /// The low bits of the inode number that the file descriptor had when it was opened.
  std::uint32_t inode;
};
static_assert(std::atomic<Entry>::is_always_lock_free);

constexpr unsigned fds_per_block = 1U << 16;
using Block = std::array<std::atomic<Entry>, fds_per_block>;

/// Blocks are mapped when they are first needed, and are never freed.
std::array<std::atomic<Block*>, 256> blocks;
/// One more than the highest file descriptor that has ever had an entry.
std::atomic<unsigned> table_end;
/// The process whose file descriptors the table describes.
std::atomic<pid_t> table_owner;
/// Held to change the table, and never during a call into the core.
pthread_mutex_t table_mutex = PTHREAD_MUTEX_INITIALIZER;

void lock_table() { ::pthread_mutex_lock(&table_mutex); }
void unlock_table() { ::pthread_mutex_unlock(&table_mutex); }

void adopt_table_after_fork() {
  table_owner = ::getpid();
  unlock_table();
}

Entry entry_of(unsigned fd) {
  const Block* block = fd < table_end ? blocks[fd / fds_per_block].load() : nullptr;
  return block == nullptr ? Entry{} : (*block)[fd % fds_per_block].load();
}

std::uint32_t inode_of(int fd) {
  struct stat status{};
  ::syscall(SYS_fstat, fd, &status);
  return static_cast<std::uint32_t>(status.st_ino);
}

/// Needs the lock. Returns false if there is no room for the entry.
bool store_entry(unsigned fd, Entry entry) {
  if (fd / fds_per_block >= blocks.size()) {
    return false;
  }
  std::atomic<Block*>& block = blocks[fd / fds_per_block];
  if (block == nullptr) {
    void* zeros =
        ::mmap(nullptr, sizeof(Block), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (zeros == MAP_FAILED) {
      return false;
    }
    block = static_cast<Block*>(zeros);
  }
  (*block.load())[fd % fds_per_block] = entry;
  if (fd >= table_end) {
    table_end = fd + 1;
  }
  return true;
}

bool has_entry_for(CmChannelId channel) {
  for (unsigned fd = 0; fd < table_end; ++fd) {
    if (entry_of(fd).channel == channel) {
      return true;
    }
  }
  return false;
}

/// Replaces the entry of `fd` with the result of `make_entry`, which is called with the lock held.
/// Closes the previous channel of `fd` if no entry is left for it. Returns false if there is no
/// room.
template <class MakeEntry>
bool replace_entry(int fd, MakeEntry make_entry) {
  const CancellationDisabled cancellation_disabled;
  lock_table();
  const CmChannelId previous = entry_of(static_cast<unsigned>(fd)).channel;
  const bool is_stored = store_entry(static_cast<unsigned>(fd), make_entry());
  const bool was_last = previous != 0 && !has_entry_for(previous);
  unlock_table();
  if (was_last) {
    core()->cm_close(previous);
  }
  return is_stored;
}

int close_for_lack_of_room(int fd) {
  ::syscall(SYS_close, fd);
  errno = EMFILE;
  return -1;
}

}  // namespace

bool is_in_cm_table(int fd) {
  return entry_of(static_cast<unsigned>(fd)).channel != 0 && table_owner == ::getpid();
}

CmChannelId cm_channel_of(int fd) {
  const Entry entry = entry_of(static_cast<unsigned>(fd));
  return is_in_cm_table(fd) && entry.inode == inode_of(fd) ? entry.channel : 0;
}

bool was_cm_opened() { return table_end != 0; }

int open_cm(int flags) {
  const CancellationDisabled cancellation_disabled;
  const CoreApi* api = core();
  CmChannelId channel = 0;
  const int fd = api == nullptr ? -1 : api->cm_open(&channel);
  if (fd < 0) {
    return -1;
  }
  if (table_owner.exchange(::getpid()) == 0) {
    verbline_add_fork_handlers(lock_table, unlock_table, adopt_table_after_fork);
  }
  if (!replace_entry(fd, [&] { return Entry{channel, inode_of(fd)}; })) {
    api->cm_close(channel);
    return close_for_lack_of_room(fd);
  }
  if ((flags & O_CLOEXEC) == 0) {
    ::syscall(SYS_fcntl, fd, F_SETFD, 0);
  }
  if ((flags & O_NONBLOCK) != 0) {
    ::syscall(SYS_fcntl, fd, F_SETFL, O_NONBLOCK);
  }
  return fd;
}

int record_duplicate(int original, int copy) {
  if (copy < 0 || (!is_in_cm_table(original) && !is_in_cm_table(copy))) {
    return copy;
  }
  return replace_entry(copy, [&] { return entry_of(static_cast<unsigned>(original)); })
             ? copy
             : close_for_lack_of_room(copy);
}

int close_cm(int fd) {
  core()->cm_prepare_to_close(cm_channel_of(fd));
  // The entry goes first, because another thread may get the number as soon as it is closed.
  replace_entry(fd, [] { return Entry{}; });
  return static_cast<int>(::syscall(SYS_close, fd));
}

void close_cm_range(unsigned first, unsigned last) {
  for (unsigned fd = first; fd <= last && fd < table_end; ++fd) {
    if (is_in_cm_table(static_cast<int>(fd))) {
      close_cm(static_cast<int>(fd));
    }
  }
}

dev_t cm_device_number() {
  // sysfs has the number even in a container that was not given the device node.
  const long fd =
      ::syscall(SYS_openat, AT_FDCWD, "/sys/class/misc/rdma_cm/dev", O_RDONLY | O_CLOEXEC);
  if (fd >= 0) {
    std::array<char, 32> text{};
    ::syscall(SYS_read, fd, text.data(), text.size() - 1);
    ::syscall(SYS_close, fd);
    char* colon = nullptr;
    const auto major_number = static_cast<unsigned>(std::strtoul(text.data(), &colon, 10));
    if (*colon == ':') {
      return makedev(major_number, static_cast<unsigned>(std::strtoul(colon + 1, nullptr, 10)));
    }
  }
  struct stat status{};
  if (::syscall(SYS_newfstatat, AT_FDCWD, "/dev/infiniband/rdma_cm", &status, 0) == 0) {
    return status.st_rdev;
  }
  // The number of /dev/null, which is what `stat` reports for the path of the device.
  return makedev(1, 3);
}

}  // namespace verbline::dropin
