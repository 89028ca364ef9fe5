// The shim's functions that take a path or report a file's status. They replace the kernel's RDMA
// folders with the core's, and present rdma_cm channels as character devices.

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "dropin/facade/cm_fds.hpp"
#include "dropin/facade/core_loader.hpp"
#include "dropin/facade/export.hpp"
#include "dropin/facade/next.hpp"
#include "dropin/facade/own_folder.hpp"

namespace verbline::dropin {
namespace {

using Status = struct stat;
using ExtendedStatus = struct statx;
static_assert(sizeof(Status) == sizeof(struct stat64), "the 64-bit functions share their code");

constexpr std::array device_folders{"/sys/class/infiniband", "/sys/class/infiniband_verbs",
                                    "/sys/class/misc/rdma_cm", "/dev/infiniband"};
constexpr mode_t cm_mode = S_IFCHR | 0666;

/// If `path` is `prefix` or is below it, returns the rest of `path`; otherwise null. Repeated
/// slashes and "." components in `path` are ignored.
const char* after_prefix(const char* path, const char* prefix) {
  if (path == nullptr) {
    return nullptr;
  }
  for (; *prefix != '\0'; ++prefix, ++path) {
    if (*path != *prefix) {
      return nullptr;
    }
    while (*path == '/' && (path[1] == '/' || (path[1] == '.' && path[2] == '/'))) {
      path += path[1] == '/' ? 1 : 2;
    }
  }
  return *path == '\0' || *path == '/' ? path : nullptr;
}

bool is_device_path(const char* path) {
  // NOLINTNEXTLINE(readability-use-anyofallof): <algorithm> is slow to compile.
  for (const char* folder : device_folders) {
    if (after_prefix(path, folder) != nullptr) {
      return true;
    }
  }
  return false;
}

bool map_path(const char* path, PathBuffer& mapped) {
  const CancellationDisabled cancellation_disabled;
  const CoreApi* api = core();
  const char* folder = api == nullptr ? nullptr : api->device_files();
  if (folder == nullptr) {
    return false;
  }
  if (!append(mapped, folder) || !append(mapped, path)) {
    errno = ENAMETOOLONG;
    return false;
  }
  return true;
}

/// Not inlined, so that calls with other paths do not need stack space for the buffer.
template <class Call>
[[gnu::noinline]] auto with_mapped_path(const char* path, Call call) {
  PathBuffer mapped{};
  return map_path(path, mapped) ? call(mapped.data()) : failure<decltype(call(path))>();
}

/// Calls `call` with the path that the kernel should get instead of `path`.
template <class Call>
auto with_path(const char* path, Call call) {
  return is_device_path(path) ? with_mapped_path(path, call) : call(path);
}

template <class Call>
int open_path(const char* path, int flags, Call call) {
  const char* rest = after_prefix(path, "/dev/infiniband/rdma_cm");
  // With these flags the kernel does not open a device.
  const bool opens_file =
      (flags & (O_PATH | O_DIRECTORY)) == 0 && (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);
  return rest != nullptr && *rest == '\0' && opens_file ? open_cm(flags) : with_path(path, call);
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

void describe_cm(Status& status) {
  status.st_mode = cm_mode;
  status.st_rdev = cm_device_number();
}

void describe_cm(ExtendedStatus& status) {
  const dev_t number = cm_device_number();
  status.stx_mode = cm_mode;
  status.stx_rdev_major = major(number);
  status.stx_rdev_minor = minor(number);
}

/// Corrects `status` if the call that returned `result` asked about an rdma_cm channel. A call that
/// succeeds with an empty path has asked about `fd` itself.
template <class AnyStatus>
int correct_status(int result, int fd, const char* path, AnyStatus* status) {
  if (result == 0 && (path == nullptr || *path == '\0') && cm_channel_of(fd) != 0) {
    describe_cm(*status);
  }
  return result;
}

}  // namespace

// In these macros `parameters` must include `path`, and `mapped` stands for it in the arguments.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists.

#define VERBLINE_MAP(Result, name, parameters, ...)                                              \
  VERBLINE_EXPORT(Result, name, parameters) {                                                    \
    return with_path(path,                                                                       \
                     [&](const char* mapped) { return call_next<#name, Result>(__VA_ARGS__); }); \
  }

#define VERBLINE_OPEN(name, parameters, ...)                          \
  VERBLINE_EXPORT(int, name, parameters) {                            \
    va_list rest;                                                     \
    va_start(rest, flags);                                            \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
    va_end(rest);                                                     \
    return open_path(path, flags, [&](const char* mapped) {           \
      return call_next_as<#name, int parameters>(__VA_ARGS__, mode);  \
    });                                                               \
  }

#define VERBLINE_OPEN_WITHOUT_MODE(name, parameters, ...)                                \
  VERBLINE_EXPORT(int, name, parameters) {                                               \
    return open_path(path, flags,                                                        \
                     [&](const char* mapped) { return call_next<#name>(__VA_ARGS__); }); \
  }

#define VERBLINE_STAT_AT(name, parameters, ...)                                             \
  VERBLINE_EXPORT(int, name, parameters) {                                                  \
    const int result =                                                                      \
        with_path(path, [&](const char* mapped) { return call_next<#name>(__VA_ARGS__); }); \
    return correct_status(result, fd, path, status);                                        \
  }

#define VERBLINE_FSTAT(name, parameters, ...)                             \
  VERBLINE_EXPORT(int, name, parameters) {                                \
    return correct_status(call_next<#name>(__VA_ARGS__), fd, "", status); \
  }

// The functions that also have a name with "64" in it. Programs that were built for a glibc older
// than 2.33 call `__xstat` and its relatives instead of `stat`.
#define VERBLINE_FILE_FUNCTIONS(bits)                                                            \
  VERBLINE_OPEN(open##bits, (const char* path, int flags, ...), mapped, flags)                   \
  VERBLINE_OPEN(openat##bits, (int fd, const char* path, int flags, ...), fd, mapped, flags)     \
  VERBLINE_OPEN_WITHOUT_MODE(__open##bits##_2, (const char* path, int flags), mapped, flags)     \
  VERBLINE_OPEN_WITHOUT_MODE(__openat##bits##_2, (int fd, const char* path, int flags), fd,      \
                             mapped, flags)                                                      \
  VERBLINE_MAP(FILE*, fopen##bits, (const char* path, const char* mode), mapped, mode)           \
  VERBLINE_MAP(FILE*, freopen##bits, (const char* path, const char* mode, FILE* stream), mapped, \
               mode, stream)                                                                     \
  VERBLINE_MAP(int, scandir##bits, (const char* path, void* list, void* filter, void* order),    \
               mapped, list, filter, order)                                                      \
  VERBLINE_MAP(int, scandirat##bits,                                                             \
               (int fd, const char* path, void* list, void* filter, void* order), fd, mapped,    \
               list, filter, order)                                                              \
  VERBLINE_MAP(int, stat##bits, (const char* path, Status* status), mapped, status)              \
  VERBLINE_MAP(int, lstat##bits, (const char* path, Status* status), mapped, status)             \
  VERBLINE_MAP(int, __xstat##bits, (int version, const char* path, Status* status), version,     \
               mapped, status)                                                                   \
  VERBLINE_MAP(int, __lxstat##bits, (int version, const char* path, Status* status), version,    \
               mapped, status)                                                                   \
  VERBLINE_STAT_AT(fstatat##bits, (int fd, const char* path, Status* status, int flags), fd,     \
                   mapped, status, flags)                                                        \
  VERBLINE_STAT_AT(__fxstatat##bits,                                                             \
                   (int version, int fd, const char* path, Status* status, int flags), version,  \
                   fd, mapped, status, flags)                                                    \
  VERBLINE_FSTAT(fstat##bits, (int fd, Status* status), fd, status)                              \
  VERBLINE_FSTAT(__fxstat##bits, (int version, int fd, Status* status), version, fd, status)

// NOLINTEND(bugprone-macro-parentheses)

VERBLINE_FILE_FUNCTIONS()
VERBLINE_FILE_FUNCTIONS(64)

VERBLINE_STAT_AT(statx,
                 (int fd, const char* path, int flags, unsigned mask, ExtendedStatus* status), fd,
                 mapped, flags, mask, status)
VERBLINE_MAP(DIR*, opendir, (const char* path), mapped)
VERBLINE_MAP(int, chdir, (const char* path), mapped)

VERBLINE_MAP(int, access, (const char* path, int mode), mapped, mode)
VERBLINE_MAP(int, eaccess, (const char* path, int mode), mapped, mode)
VERBLINE_MAP(int, euidaccess, (const char* path, int mode), mapped, mode)
VERBLINE_MAP(int, faccessat, (int fd, const char* path, int mode, int flags), fd, mapped, mode,
             flags)

VERBLINE_MAP(ssize_t, readlink, (const char* path, char* target, size_t size), mapped, target, size)
VERBLINE_MAP(ssize_t, readlinkat, (int fd, const char* path, char* target, size_t size), fd, mapped,
             target, size)
VERBLINE_MAP(ssize_t, __readlink_chk, (const char* path, char* target, size_t size, size_t room),
             mapped, target, size, room)
VERBLINE_MAP(ssize_t, __readlinkat_chk,
             (int fd, const char* path, char* target, size_t size, size_t room), fd, mapped, target,
             size, room)

// The result is a path in the core's folder, which the caller can use like any other path.
VERBLINE_MAP(char*, canonicalize_file_name, (const char* path), mapped)
VERBLINE_MAP(char*, __realpath_chk, (const char* path, char* result, size_t room), mapped, result,
             room)
VERBLINE_EXPORT(char*, realpath, (const char* path, char* result)) {
  // Before glibc 2.36, `dlsym` finds the first version of `realpath`, which cannot allocate.
  return with_path(path, [&](const char* mapped) {
    return result == nullptr ? call_next<"canonicalize_file_name", char*>(mapped)
                             : call_next<"realpath", char*>(mapped, result);
  });
}

// `ls -l` reads these.
VERBLINE_MAP(ssize_t, getxattr, (const char* path, const char* key, void* value, size_t size),
             mapped, key, value, size)
VERBLINE_MAP(ssize_t, lgetxattr, (const char* path, const char* key, void* value, size_t size),
             mapped, key, value, size)
VERBLINE_MAP(ssize_t, listxattr, (const char* path, char* keys, size_t size), mapped, keys, size)
VERBLINE_MAP(ssize_t, llistxattr, (const char* path, char* keys, size_t size), mapped, keys, size)

}  // namespace verbline::dropin
