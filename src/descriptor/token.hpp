#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>
#include <verbline/bytes.hpp>

// The text form of a descriptor, "vl1-LENGTH-DATA-CHECKSUM". docs/descriptors.md specifies it.

namespace verbline::detail {

std::string make_token(Bytes payload);

/// The payload of the one token in `text`. Error messages never quote `text`, which is secret.
std::vector<std::byte> read_token(std::string_view text);

/// Whether `text` holds the start of a token, and so perhaps a secret.
bool mentions_token(std::string_view text);

}  // namespace verbline::detail
