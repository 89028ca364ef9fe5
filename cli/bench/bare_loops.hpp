#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>
#include <verbline/bytes.hpp>

// What the transforms are measured against: ISA-L and libgcrypt, called once a block and with no
// check. Like a transform, each takes whole blocks from one buffer to another.

namespace cli {

struct BareLoop {
  std::string_view name;
  std::function<void(verbline::Bytes from, verbline::MutableBytes to)> run;
};

// These give the ways to do one job. Which is the fastest depends on the processor.

std::vector<BareLoop> bare_dif(std::size_t block);
std::vector<BareLoop> bare_crc32c(std::size_t block);

/// ISA-L has another polynomial, so its fields are not those of XP10.
std::vector<BareLoop> bare_crc64(std::size_t block);

/// `key` has 64 bytes.
std::vector<BareLoop> bare_xts(std::size_t block, verbline::Bytes key);

/// One pass over all of `size` bytes to encrypt them, and another for their fields.
std::vector<BareLoop> bare_xts_then_dif(std::size_t block, verbline::Bytes key, std::size_t size);

}  // namespace cli
