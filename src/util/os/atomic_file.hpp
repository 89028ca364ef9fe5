#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <verbline/detail/ref.hpp>

#include "util/os/fd.hpp"

namespace verbline::detail {

struct AtomicFileOptions {
  /// The mode with which the file is created, before the umask is applied.
  mode_t mode = 0600;
  /// Whether to create the file without a name (`O_TMPFILE`) where that is possible, so that not
  /// even SIGKILL leaves a partial file behind.
  bool prefer_unnamed = false;
  /// If set, it is called with the temporary name before a file of that name is created, and with
  /// null once that name is gone. It is for a signal handler that removes the file.
  void (*on_temporary_name)(const char* name) = nullptr;
};

/// A new file that replaces `target` atomically in `publish`. Until then the file has no name, or a
/// hidden temporary name in the target's folder. Destroying an unpublished file removes it.
class AtomicFile : NonMovable {
 public:
  /// If the file cannot be created, `fd()` is empty and `errno` is set. If `target` is a symbolic
  /// link, the link itself will be replaced.
  AtomicFile(std::filesystem::path target, const AtomicFileOptions& options);
  ~AtomicFile();

  [[nodiscard]] const Fd& fd() const noexcept { return fd_; }
  [[nodiscard]] std::filesystem::path folder() const { return target_.parent_path() / "."; }

  /// Gives the file the target's name. Sync the file first. Returns false, with `errno` set, on a
  /// failure.
  [[nodiscard]] bool publish();

 private:
  [[nodiscard]] bool open_unnamed();
  [[nodiscard]] bool link_as(const std::filesystem::path& name) const;
  [[nodiscard]] std::string proc_path() const;
  void choose_temporary_name();
  void forget_temporary_name() noexcept;

  std::filesystem::path target_;
  AtomicFileOptions options_;
  std::filesystem::path temporary_name_;
  Fd fd_;
};

}  // namespace verbline::detail
