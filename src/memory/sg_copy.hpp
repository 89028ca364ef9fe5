#pragma once

#include <cstdint>
#include <span>

#include "memory/domain_keys.hpp"
#include "offload/transform_attrs.hpp"

// Copies that the CPU does in one call, through the lkeys and mkeys of a PD. No buffer is empty.

namespace verbline::detail {

struct KeyedCopyResult {
  MkeyStatus status = MkeyStatus::none;
  bool has_signature_error = false;
};

/// Checks the keys of the buffers that hold the first `length` bytes.
MkeyStatus check_buffers(const DomainKeys& keys, std::span<const LocalBuffer> buffers,
                         TransformDirection direction, std::uint64_t length) noexcept;

/// Gathers `wire` from `buffers`, or scatters `wire` into them. Call `check_buffers` first.
KeyedCopyResult copy_buffers(const DomainKeys& keys, std::span<const LocalBuffer> buffers,
                             TransformDirection direction, MutableBytes wire);

/// Checks both keys, and then copies between two ranges of the same length.
KeyedCopyResult copy_range(const DomainKeys& keys, LocalBuffer from, LocalBuffer to);

}  // namespace verbline::detail
