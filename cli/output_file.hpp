#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "common.hpp"
#include "fd.hpp"

namespace cli {

/// A hidden name beside a file, which is removed on destruction and on SIGINT, SIGTERM and SIGHUP.
/// There can be one at a time.
class TemporaryName {
 public:
  explicit TemporaryName(const std::filesystem::path& beside);
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  ~TemporaryName();

  [[nodiscard]] const char* c_str() const noexcept { return path_.c_str(); }

 private:
  std::filesystem::path path_;
};

/// A file that appears whole at `commit`, or not at all. Until then it has no name, so not even
/// SIGKILL leaves a part behind; on a file system that cannot do that, it has a `TemporaryName`.
///
/// A device, a pipe, or standard output for "-", is written in place.
class OutputFile {
 public:
  /// Throws unless the file can be written, and `room` bytes can be reserved for it.
  OutputFile(const std::string& path, std::uint64_t room);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] bool is_standard_output() const noexcept { return standard_output_; }

  void write(vl::Bytes data);

  /// Waits until what has been written is on the disk.
  void sync();

  void commit();

 private:
  void stage(const std::string& path);
  void reserve(std::uint64_t room);
  void publish();
  void check(bool succeeded) const;
  [[nodiscard]] bool staged() const noexcept { return !target_.empty(); }
  [[nodiscard]] std::string proc_path() const;

  std::string name_;
  std::filesystem::path target_;
  std::optional<TemporaryName> temporary_;
  Fd fd_;
  std::uint64_t written_ = 0;
  bool standard_output_ = false;
};

}  // namespace cli
