#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "common.hpp"
#include "util/os/fd.hpp"

namespace cli {

/// An input file, a pipe, or standard input for "-".
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  [[nodiscard]] const util::Fd& fd() const noexcept { return fd_; }

  /// The position in a regular file when it was opened.
  [[nodiscard]] std::uint64_t start() const noexcept { return start_; }

  /// How much of a regular file was left to read when it was opened.
  [[nodiscard]] std::optional<std::uint64_t> size() const noexcept { return version_.size; }

  /// Returns the part of `buffer` that was filled, which is shorter than `buffer` only at the end
  /// of the file. At the end, it calls `check_unchanged`.
  vl::Bytes read(vl::MutableBytes buffer);

  /// Throws if a regular file's size or modification time has changed, because its bytes may then
  /// be a mix of two versions.
  void check_unchanged() const;

 private:
  struct Version {
    std::optional<std::uint64_t> size;
    std::pair<std::int64_t, std::int64_t> modified;
  };

  [[nodiscard]] Version present_version() const;

  std::string name_;
  util::Fd fd_;
  std::uint64_t start_ = 0;
  Version version_;
};

}  // namespace cli
