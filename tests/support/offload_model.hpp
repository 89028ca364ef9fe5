#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <verbline/crypto.hpp>
#include <verbline/signature.hpp>

#include "support/data.hpp"

// Signatures and AES-XTS done the plainest way: a bit at a time, and a whole message a step. It
// shares no code with the library, and takes only the AES block function from libgcrypt.

namespace verbline::test::model {

/// The register of a guard after `data`, with nothing inverted.
std::uint64_t advance(const SignatureDomain& domain, std::uint64_t state, Bytes data);

Buffer field(const SignatureDomain& domain, Bytes block, std::uint64_t index);

/// One data unit.
Buffer xts(Bytes key, bool encrypt, Tweak tweak, Bytes unit);

struct Recipe {
  std::optional<Signature> signature{};
  /// Its `key` is not used.
  std::optional<Crypto> crypto{};
  Buffer key{};
};

/// The bytes in memory that a range of the wire stands for.
struct Place {
  std::size_t offset = 0;
  std::size_t length = 0;
};

/// Nothing if an mkey refuses the range, however long its layout is.
std::optional<Place> place_of(const Recipe& recipe, std::size_t offset, std::size_t length);

struct Result {
  Buffer bytes;
  std::optional<SignatureError> error{};
};

/// These take a range that has a place, and `memory` is what lies there.
Result to_wire(const Recipe& recipe, Bytes memory, std::size_t offset, std::size_t length);
Result to_memory(const Recipe& recipe, Bytes wire, std::size_t offset);

}  // namespace verbline::test::model
