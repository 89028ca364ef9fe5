#include "util/user_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "util/errors.hpp"
#include "util/os/atomic_file.hpp"
#include "util/os/fd.hpp"
#include "util/os/file_io.hpp"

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

/// Follows symbolic links, but not the link that /proc shows for an fd of this process.
fs::path follow_to_own_fd(const fs::path& path) {
  std::error_code error;
  fs::path target =
      follow_links(path, error, [](const fs::path& name) { return own_fd(name).has_value(); });
  if (error) {
    fail(error.value());
  }
  return target;
}

/// Opens `path` without replacing it. An fd of this process is duplicated, because opening it again
/// would lose its file position, and fails for a socket.
Fd open_in_place(const fs::path& path, int flags) {
  const std::optional<int> own = own_fd(follow_to_own_fd(path));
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

void write_text(const Fd& file, std::string_view text) {
  if (!write_all(file.get(), bytes_of(text))) {
    fail();
  }
}

void replace(const fs::path& target, std::string_view text) {
  constexpr mode_t private_mode = S_IRUSR | S_IWUSR;
  AtomicFile file(target, {.mode = private_mode});
  if (!file.fd()) {
    fail();
  }
  // The umask may have removed the owner's rights. A file system without modes refuses this call,
  // but the file is then already as private as that file system allows.
  static_cast<void>(::fchmod(file.fd().get(), private_mode));
  write_text(file.fd(), text);
  if (::fsync(file.fd().get()) != 0 || !file.publish()) {
    fail();
  }
}

}  // namespace

fs::path follow_links(fs::path path, std::error_code& error, bool (*stop_at)(const fs::path&)) {
  // The kernel has the same limit.
  constexpr int max_links = 40;
  error.clear();
  for (int links = 0; links <= max_links; ++links) {
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link || (stop_at != nullptr && stop_at(path))) {
      return path;
    }
    path = path.parent_path() / target;
  }
  error = std::make_error_code(std::errc::too_many_symbolic_link_levels);
  return {};
}

std::string read_up_to(const fs::path& path, std::size_t limit) {
  const Fd file = open_in_place(path, O_RDONLY);
  std::string text;
  std::array<std::byte, 4096> block{};
  while (text.size() < limit) {
    const MutableBytes wanted = std::span(block).first(std::min(block.size(), limit - text.size()));
    const std::optional<std::size_t> count = read_all(file.get(), wanted);
    if (!count) {
      fail();
    }
    text += text_of(wanted.first(*count));
    if (*count < wanted.size()) {
      break;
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
  const fs::path target = follow_to_own_fd(path);
  if (own_fd(target) || (exists && !S_ISREG(status.st_mode))) {
    write_text(open_in_place(path, O_WRONLY), text);
  } else {
    replace(target, text);
  }
}

}  // namespace verbline::detail
