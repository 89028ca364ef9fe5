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
/// Block signatures, as mlx5 cards compute them. All of it is plain values.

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
  app_tag,          ///< Those whose application tag is all ones.
  app_and_ref_tag,  ///< Those in which both tags are.
};

/// How many bytes follow each block.
constexpr std::size_t field_size(SignatureType type) noexcept {
  return type == SignatureType::crc32 || type == SignatureType::crc32c ? 4 : 8;
}

/// The sizes that a block or a data unit may have.
inline constexpr std::array<std::uint32_t, 5> block_sizes{512, 520, 4048, 4096, 4160};

/// The only seed besides zero: all ones, in the width of the guard.
constexpr std::uint64_t seed_of_ones(SignatureType type) noexcept {
  return type == SignatureType::t10dif ? UINT16_MAX : UINT64_MAX >> (64 - (8 * field_size(type)));
}

/// The field that follows each block, in memory or on the wire.
struct SignatureDomain {
  SignatureType type = SignatureType::t10dif;
  /// Without the field: one of `block_sizes`.
  std::uint32_t block_size = 512;
  /// The guard's register at the start of each block: zero or `seed_of_ones(type)`.
  std::uint64_t seed = 0;

  // For T10-DIF alone
  DifGuard guard = DifGuard::crc;
  std::uint16_t app_tag = 0;
  std::uint32_t ref_tag = 0;
  /// Block k carries `ref_tag + k`, counted from the start of the mkey.
  bool ref_remap = false;
  DifEscape escape = DifEscape::none;
};

/// The fields of the side that bytes come from are checked and removed, and those of the other side
/// are added. In a mask, the bit `0x80 >> i` stands for byte i of a field.
struct Signature {
  /// At least one is set.
  std::optional<SignatureDomain> memory{};
  std::optional<SignatureDomain> wire{};
  std::uint8_t check_mask = 0xff;
  /// The bytes that pass from field to field, right or wrong. It needs two domains of one type and
  /// block size. By default: a CRC, and each part of T10-DIF that the two configure alike.
  std::optional<std::uint8_t> copy_mask{};
};
static_assert(std::is_trivially_copyable_v<Signature>);

/// The first block of a transfer whose field was wrong. Its bytes have moved all the same.
struct SignatureError {
  enum class Kind : std::uint8_t { guard, app_tag, ref_tag };

  Kind kind = Kind::guard;
  /// What was computed or configured, and what the field held: its bytes, read big-endian.
  std::uint64_t expected = 0;
  std::uint64_t actual = 0;
  /// The block, and the last byte of its field, counted from the start of the transfer on the side
  /// that was checked.
  std::uint64_t block = 0;
  std::uint64_t offset = 0;

  bool operator==(const SignatureError&) const = default;
};

std::string_view to_string(SignatureType type) noexcept;

/// As in "block 3 has the guard 0x1b2c, and should have 0x77e0".
std::string to_string(const SignatureError& error);
std::ostream& operator<<(std::ostream& out, const SignatureError& error);

/// \name Single blocks
/// These take any number of bytes, whatever the block size, and throw `invalid_argument` for a bad
/// domain.
/// \{

/// The CRC or checksum, as a number.
std::uint64_t guard_of(const SignatureDomain& domain, Bytes data);

/// The field of the block with that index, in the first `field_size(domain.type)` bytes.
std::array<std::byte, 8> field_of(const SignatureDomain& domain, Bytes data,
                                  std::uint64_t index = 0);

/// \}

}  // namespace verbline
