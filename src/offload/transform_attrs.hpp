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

/// Why an access to an mkey, or to other registered memory, has failed. `none` means success.
enum class MkeyStatus : std::uint8_t {
  none,
  refused,  ///< A key that is not an mkey failed its check, or a key changed during the transfer.
  unusable,
  no_right,
  out_of_bounds,
  misaligned,
  no_key,
  wrong_key_tag,
  cipher_length,
  no_word,
  memory_fault,   ///< Registered memory could not be accessed, with or without an mkey.
  bad_signature,  ///< Only an access through a grant fails for a signature error.
};

std::string_view explain(MkeyStatus mkey_status) noexcept;

struct Span {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// The range of one transfer in three address spaces: memory with its fields, the data alone, and
/// the wire with its fields.
struct Extent {
  Span memory;
  Span data;
  Span wire;
};

/// Validated `Crypto` attributes. `secret` holds a reference to the key, and `key` is null.
struct Cipher : Crypto {
  /// Throws `invalid_argument`, naming the field.
  explicit Cipher(const Crypto& crypto);

  std::shared_ptr<XtsKey> secret;
};

/// The signature and crypto attributes of an mkey or a `Transform`.
struct TransformAttrs {
  /// Throws `invalid_argument`, naming the field.
  void check() const;

  [[nodiscard]] bool is_plain() const noexcept { return !signature && !cipher; }

  /// Whether the cipher works on the memory format of the data, as opposed to the wire format.
  [[nodiscard]] bool ciphers_memory() const noexcept;

  /// The largest wire size that fits into `memory_size`, and the memory size that `wire_size`
  /// needs.
  [[nodiscard]] std::uint64_t wire_size(std::uint64_t memory_size) const noexcept;
  [[nodiscard]] std::uint64_t memory_size(std::uint64_t wire_size) const noexcept;

  /// Checks that the wire range `wire` can be transformed, and fills in `extent`.
  MkeyStatus locate(Span wire, Extent& extent) const noexcept;

  std::optional<Signature> signature;
  std::optional<Cipher> cipher;
};

}  // namespace verbline::detail
