#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "buffer.hpp"
#include "common.hpp"
#include "util/os/fd.hpp"

namespace cli {

/// An input file, a pipe, or standard input for "-". It is read and never mapped, because a mapped
/// file that shrinks kills the process with SIGBUS.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  /// How much of a regular file was left to read when it was opened.
  [[nodiscard]] std::optional<std::uint64_t> size() const noexcept { return size_; }

  /// Returns the part of `buffer` that was filled, which is shorter than `buffer` only at the end
  /// of the file. At the end, it throws if the file's size has changed, because the bytes may then
  /// be a mix of two versions.
  vl::Bytes read(vl::MutableBytes buffer);

  /// Reads to the end. The bytes stay valid for as long as this object.
  vl::Bytes read_whole();

 private:
  [[nodiscard]] std::optional<std::uint64_t> present_size() const;

  std::string name_;
  util::Fd fd_;
  std::uint64_t start_ = 0;
  std::optional<std::uint64_t> size_;
  Buffer whole_{0};
};

}  // namespace cli
