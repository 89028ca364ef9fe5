#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "buffer.hpp"
#include "common.hpp"
#include "fd.hpp"

namespace cli {

/// A file, a pipe, or standard input for "-". It is read and never mapped, since a mapped file that
/// shrinks kills the process.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  /// How much of a regular file was left to read when it was opened.
  [[nodiscard]] std::optional<std::uint64_t> size() const noexcept { return size_; }

  /// Gives the part of `buffer` that it filled, which is less than all only at the end. Throws
  /// there if the file has changed its size, for then the bytes are of no one version of it.
  vl::Bytes read(vl::MutableBytes buffer);

  /// Reads to the end. The bytes stay valid for as long as this object.
  vl::Bytes read_whole();

 private:
  [[nodiscard]] std::optional<std::uint64_t> present_size() const;

  std::string name_;
  Fd fd_;
  std::uint64_t start_ = 0;
  std::optional<std::uint64_t> size_;
  Buffer whole_{0};
};

}  // namespace cli
