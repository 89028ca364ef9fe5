#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <verbline/signature.hpp>

namespace verbline::detail {

/// Throws `invalid_argument` unless it is one of `block_sizes`.
void check_block_size(std::string_view name, std::uint32_t size);

/// These throw `invalid_argument`, naming the field.
void check_domain(std::string_view name, const SignatureDomain& domain);
void check_signature(const Signature& signature);

inline constexpr std::size_t largest_block = block_sizes.back();
inline constexpr std::size_t largest_field = 8;

/// The fields of one domain. A field is held as a word whose highest byte is its first.
class Fields {
 public:
  explicit Fields(const SignatureDomain& domain) noexcept;

  [[nodiscard]] std::size_t block_size() const noexcept { return domain_.block_size; }
  [[nodiscard]] std::size_t size() const noexcept { return field_size(domain_.type); }

  [[nodiscard]] std::uint64_t guard(Bytes data) const noexcept;
  [[nodiscard]] std::uint64_t field(std::uint64_t guard, std::uint64_t index) const noexcept;
  [[nodiscard]] bool has_guard_of(const Fields& other) const noexcept;

  /// Copies `count` blocks, from the one with that index on, and adds a field to each.
  void add(const std::byte* from, std::size_t count, std::uint64_t index,
           std::byte* to) const noexcept;

  /// Copies a block, and gives its guard.
  std::uint64_t copy(const std::byte* from, std::byte* to) const noexcept;

  [[nodiscard]] std::uint64_t load(const std::byte* at) const noexcept;
  void store(std::uint64_t field, std::byte* at) const noexcept;

  /// What is wrong with `stored` in the bytes of `mask`, if anything. The place is left unset.
  [[nodiscard]] std::optional<SignatureError> compare(std::uint64_t wanted, std::uint64_t stored,
                                                      std::uint64_t mask) const noexcept;

 private:
  using Update = std::uint64_t (*)(std::uint64_t, Bytes) noexcept;

  SignatureDomain domain_;
  Update update_;
  /// What the register is inverted with at the end.
  std::uint64_t inversion_;
};

/// A mask with a bit for each byte, as a word like those of `Fields`.
std::uint64_t widen_mask(std::uint8_t mask) noexcept;

/// The bytes that pass from one domain's field to the other's.
std::uint8_t copy_mask_of(const Signature& signature) noexcept;

}  // namespace verbline::detail
