#pragma once

#include <cstddef>
#include <vector>
#include <verbline/bytes.hpp>

#include "descriptor/descriptor_data.hpp"

// The binary form of a descriptor: a kind, then tagged records. docs/descriptors.md specifies the
// format, and how it may be extended.

namespace verbline::detail {

std::vector<std::byte> encode_payload(const DescriptorData& data);

/// Throws `bad_descriptor`, or `version_mismatch` if the payload requires a feature of a newer
/// version.
DescriptorData decode_payload(Bytes payload);

}  // namespace verbline::detail
