#pragma once

#include <string>

#include "common.hpp"
#include "util/os/fd.hpp"

namespace cli {

/// A file without a name in `$TMPDIR`, or else in /var/tmp, which unlike /tmp is seldom in memory.
struct TemporaryFile {
  TemporaryFile();

  /// For messages, as in "a temporary file in '/var/tmp'".
  std::string name;
  util::Fd fd;
};

}  // namespace cli
