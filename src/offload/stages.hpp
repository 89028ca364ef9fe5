#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "offload/fields.hpp"
#include "offload/transform_attrs.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// This many bytes stay in the L1 cache from one stage to the next.
inline constexpr std::size_t cached_bytes = 8 * kib;

/// The largest unit, and so the most bytes that a stage buffers between calls.
inline constexpr std::size_t max_unit = max_block + max_field;

/// One stage of a `Pipeline`. It accepts input in pieces of any size, and processes whole units:
/// blocks with their fields, or the data units of a cipher.
class Stage : NonMovable {
 public:
  /// The input or the output: the size of one unit, and the size of the whole transfer.
  struct Side {
    std::size_t unit = 0;
    std::uint64_t total = 0;
  };

  virtual ~Stage() = default;

  /// Processes the next input, and returns the number of bytes written to `out`.
  std::size_t run(Bytes in, std::byte* out) noexcept;

  [[nodiscard]] std::size_t input_unit() const noexcept { return in_unit_; }

 protected:
  Stage(Side in, Side out) noexcept;

  [[nodiscard]] std::size_t output_unit() const noexcept { return out_unit_; }

  virtual void run_units(const std::byte* in, std::size_t count, std::byte* out) noexcept = 0;

  /// Processes a last unit that is incomplete in the input or in the output.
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

/// Encrypts or decrypts data units with AES-XTS.
class CipherStage final : public Stage {
 public:
  CipherStage(const Cipher& cipher, TransformDirection direction, Span range) noexcept;

  /// The stage may run only between these two calls. `acquire_key` returns false if the key has
  /// been destroyed.
  bool acquire_key() noexcept { return static_cast<bool>(lease_.emplace(*key_, tweak_)); }
  void release_key() noexcept { lease_.reset(); }

  /// Encrypts or decrypts the next data units of the transfer.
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

/// Checks and removes the signature fields of the input, or adds fields to the output. It can do
/// both if the two domains have the same block size.
class SignatureStage final : public Stage {
 public:
  struct Plan {
    std::optional<SignatureDomain> from;
    std::optional<SignatureDomain> to;
    std::uint64_t in_total = 0;
    std::uint64_t out_total = 0;
    std::uint64_t data_offset = 0;
    /// Optional, if there is only one domain: a cipher that replaces the copy of each block. Its
    /// data units are the blocks, and it does not process the fields.
    CipherStage* cipher = nullptr;
  };

  SignatureStage(const Signature& signature, const Plan& plan) noexcept;

  [[nodiscard]] const std::optional<SignatureError>& error() const noexcept { return error_; }

 private:
  void run_units(const std::byte* in, std::size_t count, std::byte* out) noexcept override;
  void run_rest(Bytes in, MutableBytes out) noexcept override;

  /// `run_units` for input that has no fields.
  template <SignatureType type, bool is_ciphered>
  void add_fields(const std::byte* in, std::size_t count, std::byte* out) noexcept;

  /// Makes sure that the cipher has processed the first of the `count` blocks at `in`. `ahead` of
  /// those blocks are processed already. Returns how many blocks after the first are now processed.
  std::size_t cipher_block(std::size_t ahead, const std::byte* in, std::size_t count,
                           std::byte* out) noexcept;

  /// Checks the field that follows `block`, and returns that field.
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
