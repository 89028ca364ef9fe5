#pragma once

#include <cstdint>
#include <optional>

#include "common.hpp"
#include "util/os/fd.hpp"
#include "util/os/mapping.hpp"

namespace cli {

/// A range of a file as memory, for a grant. Never touch the bytes: that raises SIGBUS if the file
/// has shrunk or the disk is full. The library lets the kernel copy them, which fails instead.
class MappedFile {
 public:
  /// Returns nothing, with `errno` set, if the file cannot be mapped. `file` must stay open.
  static std::optional<MappedFile> map(const util::Fd& file, std::uint64_t offset,
                                       std::uint64_t size, bool writable);

  [[nodiscard]] vl::MutableBytes bytes() const noexcept { return bytes_; }

  /// Takes the pages that have been accessed out of this process. They stay in the page cache,
  /// and no data is lost.
  void release_pages() const;

 private:
  MappedFile() = default;

  util::Mapping mapping_;
  vl::MutableBytes bytes_;
  int fd_ = -1;
  std::uint64_t first_page_ = 0;
  bool writable_ = false;
};

}  // namespace cli
