#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>
#include <verbline/bytes.hpp>

// The baselines for the transform benchmarks: direct calls of ISA-L and libgcrypt, once for each
// block and without checks. Like a transform, each loop copies whole blocks between two buffers.

namespace cli {

struct BareLoop {
  std::string_view name;
  std::function<void(verbline::Bytes from, verbline::MutableBytes to)> run;
};

// Each function returns alternative loops for one job. The fastest loop depends on the processor.

std::vector<BareLoop> bare_dif(std::size_t block);
std::vector<BareLoop> bare_crc32c(std::size_t block);

/// ISA-L uses another polynomial, so these fields differ from those of CRC64-XP10.
std::vector<BareLoop> bare_crc64(std::size_t block);

/// `key` has 64 bytes.
std::vector<BareLoop> bare_xts(std::size_t block, verbline::Bytes key);

/// One pass over all `size` bytes encrypts them, and a second pass adds their signature fields.
std::vector<BareLoop> bare_xts_then_dif(std::size_t block, verbline::Bytes key, std::size_t size);

}  // namespace cli
