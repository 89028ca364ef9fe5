#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <verbline/crypto.hpp>
#include <verbline/signature.hpp>

#include "offload/xts_key.hpp"

namespace verbline::detail {

/// From memory to the wire, or back.
enum class TransformDirection : std::uint8_t { to_wire, to_memory };

/// Why bytes cannot move through an mkey.
enum class MkeyStatus : std::uint8_t {
  none,
  refused,  ///< By a key that is no mkey's, or by one that has changed on the way.
  unusable,
  no_right,
  out_of_bounds,
  misaligned,
  no_key,
  wrong_key_tag,
  cipher_length,
  no_word,
  memory_fault,   ///< Of any registered memory.
  bad_signature,  ///< Only a grant fails for it.
};

std::string_view explain(MkeyStatus mkey_status) noexcept;

struct Span {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// One transfer in each form: in memory, without any field, and on the wire.
struct Extent {
  Span memory;
  Span data;
  Span wire;
};

/// `Crypto` that has been checked, with a share in its key in place of the pointer.
struct Cipher : Crypto {
  /// Throws `invalid_argument`, naming the field.
  explicit Cipher(const Crypto& crypto);

  std::shared_ptr<XtsKey> secret;
};

/// What happens to bytes between memory and the wire.
struct TransformAttrs {
  /// Throws `invalid_argument`, naming the field.
  void check() const;

  [[nodiscard]] bool is_plain() const noexcept { return !signature && !cipher; }

  /// Whether the cipher sees the bytes as memory has them, and not as the wire has.
  [[nodiscard]] bool ciphers_memory() const noexcept;

  /// The most wire bytes that so much memory holds, and the memory that so many take.
  [[nodiscard]] std::uint64_t wire_size(std::uint64_t memory_size) const noexcept;
  [[nodiscard]] std::uint64_t memory_size(std::uint64_t wire_size) const noexcept;

  /// Fills in `extent` for a range of the wire, unless that cannot be transformed.
  MkeyStatus locate(Span wire, Extent& extent) const noexcept;

  std::optional<Signature> signature;
  std::optional<Cipher> cipher;
};

}  // namespace verbline::detail
