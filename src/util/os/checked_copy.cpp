#include "util/os/checked_copy.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "util/copy.hpp"
#include "util/iovec.hpp"
#include "util/os/fd.hpp"
#include "util/os/mapping.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {
namespace {

bool copy_by_process_vm(std::byte* to, std::span<const Bytes> parts) noexcept {
  // NOLINTNEXTLINE(*-member-init): every entry that is used is filled below.
  std::array<iovec, max_checked_parts> sources;
  std::size_t size = 0;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    sources[index] = local_range(parts[index]);
    size += parts[index].size();
  }
  const iovec target = local_range({to, size});
  return size == 0 || ::process_vm_readv(this_thread_id(), &target, 1, sources.data(), parts.size(),
                                         0) == static_cast<ssize_t>(size);
}

bool copy_by_pipe(const Fd& out, const Fd& in, std::byte* to, Bytes from) noexcept {
  while (!from.empty()) {
    const ssize_t count = ::write(in.get(), from.data(), from.size());
    if (count <= 0 || ::read(out.get(), to, static_cast<std::size_t>(count)) != count) {
      return false;
    }
    to += count;
    from = from.subspan(static_cast<std::size_t>(count));
  }
  return true;
}

// Linux 5.14 has these, and older C libraries lack the names.
constexpr int populate_read = 22;
constexpr int populate_write = 23;

bool copy_if_populated(std::byte* to, Bytes from) noexcept {
  if (!populate(from, false) || !populate({to, from.size()}, true)) {
    return false;
  }
  copy_bytes(to, from);
  return true;
}

}  // namespace

bool checked_copy(std::byte* to, std::span<const Bytes> parts) noexcept {
  if (copy_by_process_vm(to, parts)) {
    return true;
  }
  // Fall back to a pipe. A seccomp filter may forbid `process_vm_readv`, and that call also refuses
  // device memory that the processor can access.
  Fd in;
  const Fd out = Fd::open([&] {
    std::array<int, 2> ends{-1, -1};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0) {
      in = Fd(ends[1]);
    }
    return ends[0];
  });
  const bool has_pipe = out && in;
  for (const Bytes part : parts) {
    if (!(has_pipe ? copy_by_pipe(out, in, to, part) : copy_if_populated(to, part))) {
      return false;
    }
    to += part.size();
  }
  return true;
}

bool can_populate() noexcept { return ::madvise(nullptr, 0, populate_read) == 0; }

bool populate(Bytes bytes, bool for_writing) noexcept {
  const std::size_t lead = address_of(bytes.data()) % page_size();
  const iovec pages = remote_range(address_of(bytes.data()) - lead, bytes.size() + lead);
  return bytes.empty() || ::madvise(pages.iov_base, pages.iov_len,
                                    for_writing ? populate_write : populate_read) == 0;
}

bool is_word_writable(std::byte* word) noexcept {
  // Makes the kernel add zero to the word atomically. No thread waits on `unused`.
  std::uint32_t unused = 0;
  return ::syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, word,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff)) >= 0 ||
         errno != EFAULT;
}

}  // namespace verbline::detail
