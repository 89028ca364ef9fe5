#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "memory/mkey_transfer.hpp"

namespace verbline::detail {

/// The bytes of a request on their way through its buffers, each of which is in a region or an
/// mkey. Once a step has been refused, it is of no more use.
class SgCursor : NonMovable {
 public:
  /// The first `length` bytes of local buffers, none of which is empty. They outlive it, as do the
  /// keys.
  SgCursor(const DomainKeys& keys, std::span<const LocalBuffer> buffers,
           TransformDirection direction, std::uint64_t length) noexcept;

  /// One range that is not empty, under the right `wanted`.
  SgCursor(const DomainKeys& keys, LocalBuffer range, TransformDirection direction,
           MemoryAccess wanted) noexcept;

  /// What is in the way of any of its bytes, before the first has moved.
  [[nodiscard]] MkeyStatus mkey_status() const noexcept;

  /// As in `MkeyTransfer`.
  bool read(MutableBytes out);
  MutableBytes space();
  bool placed(std::size_t count) noexcept;

  /// To memory: takes all of `bytes`, or returns false.
  bool write(Bytes bytes);

  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

  /// Why a step was refused.
  [[nodiscard]] MkeyStatus failure() const noexcept {
    return transfer_ ? transfer_->failure() : failure_;
  }

 private:
  /// How much of the present buffer is used, and has not moved yet.
  [[nodiscard]] std::size_t rest() const noexcept;
  [[nodiscard]] PinnedSpan region_part() const noexcept;
  [[nodiscard]] bool needs_check(const PinnedSpan& part) const noexcept;
  bool enter_buffer();
  void advance(std::size_t count) noexcept;

  const DomainKeys* keys_;
  LocalBuffer only_{0, 0, 0};
  std::span<const LocalBuffer> buffers_;
  TransformDirection direction_;
  MemoryAccess wanted_;
  std::uint64_t left_;
  std::uint32_t offset_ = 0;
  bool has_signature_error_ = false;
  MkeyStatus failure_ = MkeyStatus::refused;
  /// Set while the present buffer is an mkey's.
  std::optional<MkeyTransfer> transfer_;
  RegionWriter writer_;
};

/// What a request fails with when that is in the way of one of its own buffers.
constexpr Status local_status(MkeyStatus mkey_status) noexcept {
  if (mkey_status == MkeyStatus::none) {
    return Status::success;
  }
  return mkey_status == MkeyStatus::cipher_length ? Status::local_length_error
                                                  : Status::local_protection_error;
}

}  // namespace verbline::detail
