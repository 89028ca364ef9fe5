// The shim's functions that write to, duplicate and close file descriptors. For those that are not
// rdma_cm channels they are async-signal-safe and take no lock.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdarg>

#include "dropin/facade/cm_fds.hpp"
#include "dropin/facade/core_loader.hpp"
#include "dropin/facade/export.hpp"
#include "dropin/facade/next.hpp"

namespace verbline::dropin {
namespace {

/// CLOSE_RANGE_CLOEXEC, which older headers lack. With this flag `close_range` closes nothing.
constexpr int only_set_close_on_exec = 4;

/// Calls the next definition of `name`, or makes the system call if the shim is not initialised
/// yet.
template <SymbolName name, class Result, class... Arguments>
Result call_without_lookup(long system_call, Arguments... arguments) {
  auto* function = reinterpret_cast<Result (*)(Arguments...)>(Next<name>::known_address());
  return function != nullptr ? function(arguments...)
                             : static_cast<Result>(::syscall(system_call, arguments...));
}

template <SymbolName name>
int control_file(int fd, int command, void* argument) {
  const int result = call_next_as<name, int(int, int, ...)>(fd, command, argument);
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? record_duplicate(fd, result) : result;
}

}  // namespace

VERBLINE_EXPORT(ssize_t, write, (int fd, const void* data, std::size_t size)) {
  if (const CmChannelId channel = cm_channel_of(fd); channel != 0) {
    return core()->cm_write(channel, data, size, cm_channel_of);
  }
  return call_without_lookup<"write", ssize_t>(SYS_write, fd, data, size);
}

VERBLINE_EXPORT(int, close, (int fd)) {
  return is_in_cm_table(fd) ? close_cm(fd) : call_without_lookup<"close", int>(SYS_close, fd);
}

VERBLINE_EXPORT(int, close_range, (unsigned first, unsigned last, int flags)) {
  // Closing a range without open files first shows whether the kernel accepts the call and its
  // flags.
  if (was_cm_opened() && (flags & only_set_close_on_exec) == 0 &&
      call_next<"close_range">(UINT_MAX, UINT_MAX, flags) == 0) {
    close_cm_range(first, last);
  }
  return call_next<"close_range">(first, last, flags);
}

VERBLINE_EXPORT(void, closefrom, (int first)) {
  close_cm_range(first < 0 ? 0 : static_cast<unsigned>(first), UINT_MAX);
  if (auto* function = reinterpret_cast<void (*)(int)>(Next<"closefrom">::address())) {
    function(first);
  }
}

VERBLINE_EXPORT(int, dup, (int fd)) { return record_duplicate(fd, call_next<"dup">(fd)); }

VERBLINE_EXPORT(int, dup2, (int fd, int copy)) {
  return record_duplicate(fd, call_next<"dup2">(fd, copy));
}

VERBLINE_EXPORT(int, dup3, (int fd, int copy, int flags)) {
  return record_duplicate(fd, call_next<"dup3">(fd, copy, flags));
}

// The third argument is an integer, a pointer or absent. libc also reads it as a pointer.
#define VERBLINE_FCNTL(name)                               \
  VERBLINE_EXPORT(int, name, (int fd, int command, ...)) { \
    va_list rest;                                          \
    va_start(rest, command);                               \
    void* argument = va_arg(rest, void*);                  \
    va_end(rest);                                          \
    return control_file<#name>(fd, command, argument);     \
  }
VERBLINE_FCNTL(fcntl)
VERBLINE_FCNTL(fcntl64)

}  // namespace verbline::dropin
