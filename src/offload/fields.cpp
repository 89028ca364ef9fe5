#include "offload/fields.hpp"

#include <algorithm>
#include <climits>
#include <ostream>

#include "util/errors.hpp"

namespace verbline {
namespace detail {
namespace {

constexpr std::uint64_t app_tag_bits = 0x0000'ffff'0000'0000;
constexpr std::uint64_t ref_tag_bits = 0x0000'0000'ffff'ffff;

bool has_dif_crc(const SignatureDomain& domain) noexcept {
  return domain.type == SignatureType::t10dif && domain.guard == DifGuard::crc;
}

/// Null for the guards that ISA-L computes.
decltype(GuardRoutine::update) own_routine_for(const SignatureDomain& domain) noexcept {
  if (domain.type == SignatureType::crc64_xp10) {
    return crc64_routines().front().update;
  }
  const bool is_checksum = domain.type == SignatureType::t10dif && !has_dif_crc(domain);
  return is_checksum ? ip_checksum_routines().front().update : nullptr;
}

bool have_same_format(const Signature& signature) noexcept {
  return signature.memory && signature.wire && signature.memory->type == signature.wire->type &&
         signature.memory->block_size == signature.wire->block_size;
}

void check_guard(std::string_view name, const SignatureDomain& domain) {
  if (domain.type > SignatureType::crc64_xp10 || domain.guard > DifGuard::ip_checksum ||
      domain.escape > DifEscape::app_and_ref_tag) {
    throw make_error(Errc::invalid_argument, "{0}.type, {0}.guard or {0}.escape has no known value",
                     name);
  }
  if (domain.seed != 0 && domain.seed != seed_of_ones(domain.type)) {
    throw make_error(Errc::invalid_argument, "{}.seed is {:#x}, and for {} must be 0 or {:#x}",
                     name, domain.seed, to_string(domain.type), seed_of_ones(domain.type));
  }
}

Fields checked(const SignatureDomain& domain, Bytes data) {
  check_guard("domain", domain);
  if (data.size() > INT_MAX) {
    throw make_error(Errc::invalid_argument, "a guard covers less than 2 GiB, not {} bytes",
                     data.size());
  }
  return Fields(domain);
}

}  // namespace

void check_block_size(std::string_view name, std::uint32_t size) {
  if (std::ranges::find(block_sizes, size) == block_sizes.end()) {
    throw make_error(Errc::invalid_argument, "{} is {}, and none of 512, 520, 4048, 4096 and 4160",
                     name, size);
  }
}

void check_domain(std::string_view name, const SignatureDomain& domain) {
  check_guard(name, domain);
  check_block_size(std::string(name) + ".block_size", domain.block_size);
}

void check_signature(const Signature& signature) {
  if (signature.memory) {
    check_domain("signature.memory", *signature.memory);
  }
  if (signature.wire) {
    check_domain("signature.wire", *signature.wire);
  }
  if (!signature.memory && !signature.wire) {
    throw Error(Errc::invalid_argument, "signature.memory and signature.wire are both empty");
  }
  // The mlx5 driver ignores the mask if there is no wire domain.
  if (signature.copy_mask && signature.wire && !have_same_format(signature)) {
    throw Error(Errc::invalid_argument,
                "signature.copy_mask needs two domains of one type and block size");
  }
}

Fields::Fields(const SignatureDomain& domain, bool fuses) noexcept
    : domain_(domain),
      own_routine_(own_routine_for(domain)),
      inversion_(has_dif_crc(domain) ? 0 : seed_of_ones(domain.type)),
      fuses_(fuses && has_dif_crc(domain)) {}

bool Fields::has_guard_of(const Fields& other) const noexcept {
  return domain_.type == other.domain_.type && own_routine_ == other.own_routine_ &&
         domain_.seed == other.domain_.seed;
}

std::optional<SignatureError> Fields::compare(std::uint64_t wanted, std::uint64_t stored,
                                              std::uint64_t mask) const noexcept {
  const std::uint64_t wrong = (wanted ^ stored) & mask;
  if (wrong == 0) [[likely]] {
    return std::nullopt;
  }
  const auto part = [&](SignatureError::Kind kind, unsigned shift, std::uint64_t bits) {
    return SignatureError{
        .kind = kind, .expected = (wanted & bits) >> shift, .actual = (stored & bits) >> shift};
  };
  using enum SignatureError::Kind;
  if (domain_.type != SignatureType::t10dif) {
    return part(guard, size() == 4 ? 32 : 0, UINT64_MAX);
  }
  const std::uint64_t escaping =
      domain_.escape == DifEscape::app_tag ? app_tag_bits : app_tag_bits | ref_tag_bits;
  if (domain_.escape != DifEscape::none && (stored & escaping) == escaping) {
    return std::nullopt;
  }
  if (wrong >> 48U != 0) {
    return part(guard, 48, UINT64_MAX);
  }
  return (wrong & app_tag_bits) != 0 ? part(app_tag, 32, app_tag_bits)
                                     : part(ref_tag, 0, ref_tag_bits);
}

std::uint64_t widen_mask(std::uint8_t mask) noexcept {
  std::uint64_t word = 0;
  for (unsigned bit = 0; bit < 8; ++bit) {
    word |= ((unsigned{mask} >> bit) & 1U) != 0 ? std::uint64_t{0xff} << (8 * bit) : 0;
  }
  return word;
}

std::uint8_t copy_mask_of(const Signature& signature) noexcept {
  if (!have_same_format(signature)) {
    return 0;
  }
  const SignatureDomain& one = *signature.memory;
  const SignatureDomain& other = *signature.wire;
  if (signature.copy_mask || one.type != SignatureType::t10dif) {
    return signature.copy_mask.value_or(0xff);
  }
  return static_cast<std::uint8_t>((one.guard == other.guard && one.seed == other.seed ? 0xc0 : 0) |
                                   (one.app_tag == other.app_tag ? 0x30 : 0) |
                                   (one.ref_tag == other.ref_tag ? 0x0f : 0));
}

}  // namespace detail

std::string_view to_string(SignatureType type) noexcept {
  constexpr std::array<std::string_view, 5> names{"t10dif", "crc32", "crc32c", "crc64_xp10",
                                                  "unknown"};
  return names[std::min(static_cast<std::size_t>(type), names.size() - 1)];
}

std::string to_string(const SignatureError& error) {
  constexpr std::array parts{"guard", "application tag", "reference tag"};
  return fmt::format("block {} has the {} {:#x}, and should have {:#x}", error.block,
                     parts.at(static_cast<std::size_t>(error.kind)), error.actual, error.expected);
}

std::ostream& operator<<(std::ostream& out, const SignatureError& error) {
  return out << to_string(error);
}

std::uint64_t guard_of(const SignatureDomain& domain, Bytes data) {
  return detail::checked(domain, data).guard(data);
}

std::array<std::byte, 8> field_of(const SignatureDomain& domain, Bytes data, std::uint64_t index) {
  const detail::Fields fields = detail::checked(domain, data);
  std::array<std::byte, 8> field{};
  fields.store(fields.field(fields.guard(data), index), field.data());
  return field;
}

}  // namespace verbline
