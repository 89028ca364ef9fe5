#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common.hpp"
#include "util/os/atomic_file.hpp"
#include "util/os/fd.hpp"

namespace cli {

/// A file that appears whole at `commit`, or not at all. Until then it has no name, so not even
/// SIGKILL leaves a part behind. On a file system that cannot do that, it has a temporary name,
/// which is removed on SIGINT, SIGTERM and SIGHUP. Only one such file may exist at a time.
///
/// A device, a pipe, or standard output for "-", is written in place.
class OutputFile {
 public:
  /// Throws unless the file can be written, and `room` bytes can be reserved for it.
  OutputFile(const std::string& path, std::uint64_t room);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] bool is_standard_output() const noexcept { return standard_output_; }

  /// Whether the file appears only at `commit`. Such a file is regular, and open for reading too.
  [[nodiscard]] bool is_staged() const noexcept { return staged_.has_value(); }
  [[nodiscard]] const util::Fd& fd() const noexcept { return staged_ ? staged_->fd() : in_place_; }

  void write(vl::Bytes data);

  /// Counts the next `length` bytes of a staged file as written, because they were written through
  /// a mapping, and waits until they have been sent to the disk.
  void sync_mapped(std::uint64_t length);

  /// Waits until what has been written is on the disk.
  void sync();

  void commit();

 private:
  void stage(const std::string& path);
  void reserve(std::uint64_t room);
  void check(bool succeeded) const;

  std::string name_;
  /// Only one of these two members is in use.
  std::optional<util::AtomicFile> staged_;
  util::Fd in_place_;
  std::uint64_t written_ = 0;
  bool standard_output_ = false;
};

}  // namespace cli
