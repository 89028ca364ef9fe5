#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "offload/fields.hpp"
#include "offload/transform_attrs.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// So much stays in the first-level cache from one pass to the next.
inline constexpr std::size_t cached_bytes = 8 * kib;

/// The most that a stage holds back.
inline constexpr std::size_t max_unit = max_block + max_field;

/// One step of a transfer. It takes its input in pieces of any size, and works on whole units.
class Stage : NonMovable {
 public:
  struct Side {
    std::size_t unit = 0;
    std::uint64_t total = 0;
  };

  virtual ~Stage() = default;

  /// Returns how many bytes it has written to `out`.
  std::size_t run(Bytes in, std::byte* out) noexcept;

  [[nodiscard]] std::size_t input_unit() const noexcept { return in_unit_; }

 protected:
  Stage(Side in, Side out) noexcept;

  [[nodiscard]] std::size_t output_unit() const noexcept { return out_unit_; }

  virtual void run_units(const std::byte* in, std::size_t count, std::byte* out) noexcept = 0;

  /// For a last unit that is short on either side.
  virtual void run_rest(Bytes in, MutableBytes out) noexcept = 0;

 private:
  std::size_t in_unit_;
  std::size_t out_unit_;
  std::uint64_t units_left_;
  std::size_t in_rest_;
  std::size_t out_rest_;
  std::size_t partial_size_ = 0;
  std::array<std::byte, max_unit> partial_unit_;
};

class CipherStage final : public Stage {
 public:
  CipherStage(const Cipher& cipher, TransformDirection direction, Span range) noexcept;

  /// It works only between these two. The first returns false if the key has been destroyed.
  bool acquire_key() noexcept { return static_cast<bool>(lease_.emplace(*key_, tweak_)); }
  void release_key() noexcept { lease_.reset(); }

  /// Works on the next data units of the transfer.
  void apply(const DataUnits& units, const std::byte* in, std::byte* out) noexcept {
    lease_->run(encrypts_, units, in, out);
    tweak_ = tweak_ + units.count;
  }

 private:
  void run_units(const std::byte* in, std::size_t count, std::byte* out) noexcept override;
  void run_rest(Bytes in, MutableBytes out) noexcept override;

  XtsKey* key_;
  std::optional<XtsKey::Lease> lease_;
  bool encrypts_;
  Tweak tweak_;
};

/// Checks and removes the fields of one domain, adds those of another, or does both for blocks of
/// one size.
class SignatureStage final : public Stage {
 public:
  struct Plan {
    std::optional<SignatureDomain> from;
    std::optional<SignatureDomain> to;
    std::uint64_t in_total = 0;
    std::uint64_t out_total = 0;
    std::uint64_t data_offset = 0;
    /// If there is one domain, this may move the blocks in place of a copy. Its units are blocks,
    /// and it sees no field.
    CipherStage* cipher = nullptr;
  };

  SignatureStage(const Signature& signature, const Plan& plan) noexcept;

  [[nodiscard]] const std::optional<SignatureError>& error() const noexcept { return error_; }

 private:
  void run_units(const std::byte* in, std::size_t count, std::byte* out) noexcept override;
  void run_rest(Bytes in, MutableBytes out) noexcept override;

  /// `run_units` for blocks that come without fields.
  template <SignatureType type, bool is_ciphered>
  void add_fields(const std::byte* in, std::size_t count, std::byte* out) noexcept;

  /// Sees that the cipher has moved the first of `count` blocks, of which it has moved `ahead`
  /// already. Returns how many it has then moved beyond the first.
  std::size_t cipher_block(std::size_t ahead, const std::byte* in, std::size_t count,
                           std::byte* out) noexcept;

  /// Checks the field that follows `block`, and gives it.
  std::uint64_t check(const std::byte* block, std::uint64_t guard) noexcept;

  std::optional<Fields> from_;
  std::optional<Fields> to_;
  CipherStage* cipher_;
  std::size_t block_size_;
  std::size_t cipher_batch_;
  std::uint64_t check_mask_;
  std::uint64_t copy_mask_;
  /// Blocks are counted from the start of the mkey.
  std::uint64_t first_block_;
  std::uint64_t next_block_;
  std::optional<SignatureError> error_;
};

}  // namespace verbline::detail
