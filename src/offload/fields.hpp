#pragma once

#include <isa-l/crc.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <verbline/signature.hpp>

#include "offload/routines.hpp"

namespace verbline::detail {

/// Throws `invalid_argument` unless `size` is one of `block_sizes`.
void check_block_size(std::string_view name, std::uint32_t size);

/// These throw `invalid_argument`, naming the field.
void check_domain(std::string_view name, const SignatureDomain& domain);
void check_signature(const Signature& signature);

inline constexpr std::size_t max_block = block_sizes.back();
inline constexpr std::size_t max_field = 8;

/// Computes, loads, stores and compares the signature fields of one domain. A field is held in a
/// 64-bit word, with the field's first byte as the most significant byte.
///
/// A short block takes about 20 ns, so the code for each block is inline and makes only direct
/// calls.
class Fields {
 public:
  /// `fuses` selects ISA-L's routine that computes the T10-DIF CRC while it copies. That routine
  /// has only 16-byte registers, so it is the faster choice unless the plain CRC can use 64-byte
  /// registers.
  explicit Fields(const SignatureDomain& domain, bool fuses = !has_wide_products()) noexcept;

  /// A copy whose type is the compile-time constant `type`, so that the compiler can remove the
  /// branches on the type from a loop. `type` must equal `type()`.
  [[nodiscard]] Fields with_constant_type(SignatureType type) const noexcept {
    Fields copy = *this;
    copy.domain_.type = type;
    return copy;
  }

  [[nodiscard]] SignatureType type() const noexcept { return domain_.type; }
  [[nodiscard]] std::size_t block_size() const noexcept { return domain_.block_size; }
  [[nodiscard]] std::size_t size() const noexcept { return field_size(domain_.type); }

  [[nodiscard]] std::uint64_t guard(Bytes data) const noexcept {
    return register_after(data) ^ inversion_;
  }

  /// Copies a block to `out`, and returns the block's guard.
  [[nodiscard]] std::uint64_t copy(Bytes data, std::byte* out) const noexcept {
    if (has_fused_copy()) {
      return crc16_t10dif_copy(static_cast<std::uint16_t>(domain_.seed),
                               reinterpret_cast<unsigned char*>(out), source(data), data.size());
    }
    std::memcpy(out, data.data(), data.size());
    return guard(data);
  }

  /// Whether `copy` copies and computes the guard in one pass.
  [[nodiscard]] bool has_fused_copy() const noexcept {
    return domain_.type == SignatureType::t10dif && fuses_;
  }

  [[nodiscard]] bool has_guard_of(const Fields& other) const noexcept;

  [[nodiscard]] std::uint64_t field(std::uint64_t guard, std::uint64_t index) const noexcept {
    if (domain_.type == SignatureType::t10dif) {
      const auto ref_tag =
          static_cast<std::uint32_t>(domain_.ref_tag + (domain_.ref_remap ? index : 0));
      return (guard << 48U) | (std::uint64_t{domain_.app_tag} << 32U) | ref_tag;
    }
    return domain_.type == SignatureType::crc32 ? guard << 32U : __builtin_bswap64(guard);
  }

  [[nodiscard]] std::uint64_t load(const std::byte* at) const noexcept {
    std::uint64_t bytes = 0;
    size() == sizeof bytes ? std::memcpy(&bytes, at, sizeof bytes) : std::memcpy(&bytes, at, 4);
    return __builtin_bswap64(bytes);
  }

  void store(std::uint64_t field, std::byte* at) const noexcept {
    const std::uint64_t bytes = __builtin_bswap64(field);
    size() == sizeof bytes ? std::memcpy(at, &bytes, sizeof bytes) : std::memcpy(at, &bytes, 4);
  }

  /// Compares the bytes that `mask` selects, and describes a mismatch. The caller fills in the
  /// error's block and offset.
  [[nodiscard]] std::optional<SignatureError> compare(std::uint64_t wanted, std::uint64_t stored,
                                                      std::uint64_t mask) const noexcept;

 private:
  /// ISA-L takes a pointer to non-const, but does not write through the pointer.
  static unsigned char* source(Bytes data) noexcept {
    return reinterpret_cast<unsigned char*>(const_cast<std::byte*>(data.data()));
  }

  [[nodiscard]] std::uint64_t register_after(Bytes data) const noexcept {
    if (own_routine_ != nullptr) [[unlikely]] {
      return own_routine_(domain_.seed, data);
    }
    unsigned char* bytes = source(data);
    const auto seed = static_cast<std::uint32_t>(domain_.seed);
    if (domain_.type == SignatureType::t10dif) {
      return crc16_t10dif(static_cast<std::uint16_t>(seed), bytes, data.size());
    }
    // `crc32_ieee` inverts the register at the start and at the end, which is undone here.
    return domain_.type == SignatureType::crc32c
               ? crc32_iscsi(bytes, static_cast<int>(data.size()), seed)
               : ~crc32_ieee(~seed, bytes, data.size());
  }

  SignatureDomain domain_;
  decltype(GuardRoutine::update) own_routine_;
  /// The value that is XORed into the CRC register at the end.
  std::uint64_t inversion_;
  bool fuses_;
};

/// Expands a mask with one bit for each byte of a field to a word in the format of `Fields`.
std::uint64_t widen_mask(std::uint8_t mask) noexcept;

/// The mask of the bytes that are copied from one domain's field to the other domain's field.
std::uint8_t copy_mask_of(const Signature& signature) noexcept;

}  // namespace verbline::detail
