#include "util/os/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "util/errors.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(int number = errno) {
  throw Error({number, std::generic_category()}, errno_text(number));
}

/// The fd number in a path such as /dev/fd/1 or /proc/self/fd/1, if `path` has that form.
std::optional<int> own_fd(const fs::path& path) {
  const std::string name = path.filename();
  const char* const last = name.data() + name.size();
  int fd = -1;
  std::error_code ignored;
  if (name.empty() || std::from_chars(name.data(), last, fd).ptr != last ||
      !fs::equivalent(path.parent_path(), "/proc/self/fd", ignored)) {
    return std::nullopt;
  }
  return fd;
}

/// Follows links until one of our own descriptors, or a name that is no link and need not exist.
fs::path follow_links(fs::path path) {
  constexpr int max_links = 40;
  for (int links = 0; links < max_links; ++links) {
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link || own_fd(path)) {
      return path;
    }
    path = path.parent_path() / target;
  }
  fail(ELOOP);
}

/// Opens `path` without replacing it. An fd of this process is duplicated, because opening it again
/// would lose its file position, and fails for a socket.
Fd open_in_place(const fs::path& path, int flags) {
  const std::optional<int> own = own_fd(follow_links(path));
  // Not `Fd::open`, since opening a FIFO blocks.
  Fd file = own ? Fd(::fcntl(*own, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) : [&] {
    const StdioGuard guard;
    return Fd(::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY));
  }();
  if (!file) {
    fail();
  }
  return file;
}

void write_all(const Fd& file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(file.get(), text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      fail();
    }
  }
}

void replace(const fs::path& target, std::string_view text) {
  std::string draft = target.parent_path() / ".verbline-XXXXXX";
  const Fd file = Fd::open([&] { return ::mkostemp(draft.data(), O_CLOEXEC); });
  if (!file) {
    fail();
  }
  try {
    // The umask may have removed the owner's rights. A file system without modes refuses this call,
    // but the file is then already as private as that file system allows.
    static_cast<void>(::fchmod(file.get(), S_IRUSR | S_IWUSR));
    write_all(file, text);
    if (::fsync(file.get()) != 0 || ::rename(draft.c_str(), target.c_str()) != 0) {
      fail();
    }
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace

std::string read_up_to(const fs::path& path, std::size_t limit) {
  const Fd file = open_in_place(path, O_RDONLY);
  std::string text;
  std::array<char, 4096> block{};
  while (text.size() < limit) {
    const ssize_t got =
        ::read(file.get(), block.data(), std::min(block.size(), limit - text.size()));
    if (got == 0) {
      break;
    }
    if (got > 0) {
      text.append(block.data(), static_cast<std::size_t>(got));
    } else if (errno != EINTR) {
      fail();
    }
  }
  return text;
}

void write_private_file(const fs::path& path, std::string_view text) {
  // Let the kernel resolve the path first, so that a symbolic link that the kernel refuses to
  // follow is not followed here either.
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) {
    fail();
  }
  const fs::path target = follow_links(path);
  if (own_fd(target) || (exists && !S_ISREG(status.st_mode))) {
    write_all(open_in_place(path, O_WRONLY), text);
  } else {
    replace(target, text);
  }
}

}  // namespace verbline::detail
