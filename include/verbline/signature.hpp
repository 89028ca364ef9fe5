#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <verbline/bytes.hpp>

/// \file
/// Block signatures, as mlx5 devices compute them. All these types are plain values.

namespace verbline {

enum class SignatureType : std::uint8_t {
  t10dif,      ///< A guard, an application tag and a reference tag: 2, 2 and 4 bytes, big-endian.
  crc32,       ///< 4 bytes, big-endian. It is not reflected, so it is not zlib's.
  crc32c,      ///< 4 bytes, little-endian.
  crc64_xp10,  ///< 8 bytes, little-endian.
};

enum class DifGuard : std::uint8_t { crc, ip_checksum };

/// Which incoming T10-DIF fields exempt their block from every check.
enum class DifEscape : std::uint8_t {
  none,
  app_tag,          ///< Fields whose application tag is all ones.
  app_and_ref_tag,  ///< Fields whose application tag and reference tag are both all ones.
};

/// The size in bytes of the signature field that follows each block.
constexpr std::size_t field_size(SignatureType type) noexcept {
  return type == SignatureType::crc32 || type == SignatureType::crc32c ? 4 : 8;
}

/// The sizes that a block or a data unit may have.
inline constexpr std::array<std::uint32_t, 5> block_sizes{512, 520, 4048, 4096, 4160};

/// The only seed besides zero: all ones, in the width of the guard.
constexpr std::uint64_t seed_of_ones(SignatureType type) noexcept {
  return type == SignatureType::t10dif ? UINT16_MAX : UINT64_MAX >> (64 - (8 * field_size(type)));
}

/// The format of the signature field that follows each block, in memory or on the wire.
struct SignatureDomain {
  SignatureType type = SignatureType::t10dif;
  /// The size of a block without its signature field: one of `block_sizes`.
  std::uint32_t block_size = 512;
  /// The initial value of the CRC or checksum for each block: zero or `seed_of_ones(type)`.
  std::uint64_t seed = 0;

  // The remaining members apply only to T10-DIF.
  DifGuard guard = DifGuard::crc;
  std::uint16_t app_tag = 0;
  std::uint32_t ref_tag = 0;
  /// If true, block k has the reference tag `ref_tag + k`, where k counts from the mkey's start.
  bool ref_remap = false;
  DifEscape escape = DifEscape::none;
};

/// The signature settings of an mkey or a `Transform`. A transfer checks and removes the fields of
/// its source domain, and adds the fields of its destination domain. In a mask, the bit `0x80 >> i`
/// selects byte i of a field.
struct Signature {
  /// At least one of the two domains must be set.
  std::optional<SignatureDomain> memory{};
  std::optional<SignatureDomain> wire{};
  std::uint8_t check_mask = 0xff;
  /// The bytes that are copied from the source field to the destination field, even if they are
  /// wrong. This needs two domains with the same type and block size. By default, a CRC is copied,
  /// and so is each part of a T10-DIF field that both domains configure in the same way.
  std::optional<std::uint8_t> copy_mask{};
};
static_assert(std::is_trivially_copyable_v<Signature>);

/// Describes the first block of a transfer that had a wrong signature field. The block's bytes were
/// still transferred.
struct SignatureError {
  enum class Kind : std::uint8_t { guard, app_tag, ref_tag };

  Kind kind = Kind::guard;
  /// The computed or configured value, and the value in the field (its bytes, read as big-endian).
  std::uint64_t expected = 0;
  std::uint64_t actual = 0;
  /// The index of the block, and the offset of its field's last byte. Both count from the start of
  /// the transfer, in the domain that was checked.
  std::uint64_t block = 0;
  std::uint64_t offset = 0;

  bool operator==(const SignatureError&) const = default;
};

std::string_view to_string(SignatureType type) noexcept;

/// Describes the error, for example "block 3 has the guard 0x1b2c, and should have 0x77e0".
std::string to_string(const SignatureError& error);
std::ostream& operator<<(std::ostream& out, const SignatureError& error);

/// \name Single blocks
/// These functions take any number of bytes, whatever the block size, and throw `invalid_argument`
/// for an invalid domain.
/// \{

/// The CRC or checksum, as a number.
std::uint64_t guard_of(const SignatureDomain& domain, Bytes data);

/// The signature field of block `index`, in the first `field_size(domain.type)` bytes of the
/// result.
std::array<std::byte, 8> field_of(const SignatureDomain& domain, Bytes data,
                                  std::uint64_t index = 0);

/// \}

}  // namespace verbline
