#include "util/os/mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdint>

#include "util/errors.hpp"
#include "util/text.hpp"
#include "util/units.hpp"

namespace verbline::detail {

std::size_t page_size() noexcept { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

Mapping::Mapping(int fd, std::uint64_t offset, std::size_t size, int protection, int flags) {
  if (size == 0) {
    return;
  }
  void* address = ::mmap(nullptr, size, protection, flags, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) {
    throw system_error(fmt::format("mmap of {} bytes", size));
  }
  bytes_ = {static_cast<std::byte*>(address), size};
}

Mapping::~Mapping() {
  if (bytes_.empty()) {
    return;
  }
  if (in_child_ == InChild::kept) {
    ::munmap(bytes_.data(), bytes_.size());
    return;
  }
  const NoFork no_fork(NoFork::During::resource_change);
  cancel_replace_on_fork(bytes_);
  ::munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::shared(const Fd& file, std::uint64_t offset, std::size_t size, bool writable,
                        InChild in_child) {
  const NoFork no_fork(NoFork::During::resource_change);
  Mapping mapping(file.get(), offset, size, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                  MAP_SHARED);
  if (in_child == InChild::dropped && size != 0) {
    replace_on_fork(mapping.bytes_);
    mapping.in_child_ = in_child;
  }
  return mapping;
}

Mapping Mapping::anonymous(std::size_t size) {
  return {-1, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS};
}

void Mapping::discard() const noexcept { ::madvise(data(), size(), MADV_DONTNEED); }

void discard_shared(MutableBytes bytes) noexcept {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::size_t head = round_up(start, page_size()) - start;
  if (bytes.size() >= head + page_size() && kernel_overcommits()) {
    ::madvise(&bytes[head], (bytes.size() - head) / page_size() * page_size(), MADV_REMOVE);
  }
}

Fd create_sealed_memfd(const char* name, std::size_t size) {
  // RLIMIT_FSIZE applies to memfds too, and exceeding it raises SIGXFSZ.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    throw system_error(fmt::format("a memfd of {} bytes is over RLIMIT_FSIZE (ulimit -f)", size),
                       EFBIG);
  }
  Fd file = Fd::open([&] { return ::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file) {
    throw system_error("memfd_create");
  }
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
    throw system_error("ftruncate of a memfd");
  }
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw system_error("sealing a memfd");
  }
  // A peer may receive this memfd as fd 0, 1 or 2, and keep that number for a moment. With the file
  // position at the end of a file that cannot grow, a stray read or write has no effect.
  // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): the fd is -1 only after a fork.
  ::lseek(file.get(), 0, SEEK_END);
  return file;
}

void reserve_pages(const Fd& file, std::size_t size) {
  // Allocate in steps, because a signal undoes the whole `fallocate` call that it interrupts.
  constexpr std::size_t step = 16 * mib;
  for (std::size_t at = 0; at < size;) {
    const std::size_t part = std::min(step, size - at);
    if (::fallocate(file.get(), 0, static_cast<off_t>(at), static_cast<off_t>(part)) == 0) {
      at += part;
    } else if (errno == EOPNOTSUPP || errno == ENOSYS || errno == EPERM) {
      return;
    } else if (errno != EINTR) {
      throw system_error(fmt::format("allocate {} bytes", size));
    }
  }
}

bool kernel_overcommits() {
  return !read_small_file("/proc/sys/vm/overcommit_memory").starts_with('2');
}

bool is_sealed_memfd(const Fd& file, std::uint64_t size) noexcept {
  const int fd = file.get();
  const int seals = fd >= 0 ? ::fcntl(fd, F_GET_SEALS) : -1;
  struct stat status{};
  struct statfs system{};
  // A hugetlbfs file can be sealed too, but a page fault in it fails when no huge page is free.
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && ::fstat(fd, &status) == 0 &&
         static_cast<std::uint64_t>(status.st_size) >= size && ::fstatfs(fd, &system) == 0 &&
         system.f_type == TMPFS_MAGIC;
}

}  // namespace verbline::detail
