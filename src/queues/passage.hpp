#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "memory/mkey_transfer.hpp"

namespace verbline::detail {

/// The bytes of a request on their way through its buffers, each of which is in a region or an
/// mkey. Once a step has been refused, it is of no more use.
class Passage : Pinned {
 public:
  /// The first `length` bytes of local buffers, none of which is empty. They outlive it, as do the
  /// keys.
  Passage(const DomainKeys& keys, std::span<const LocalBuffer> buffers, Way way,
          std::uint64_t length) noexcept;

  /// One range that is not empty, under the right `wanted`.
  Passage(const DomainKeys& keys, LocalBuffer range, Way way, MemoryAccess wanted) noexcept;

  /// What is in the way of any of its bytes, before the first has moved.
  [[nodiscard]] Obstacle obstacle() const noexcept;

  /// As in `MkeyTransfer`.
  bool read(MutableBytes out);
  MutableBytes space();
  bool placed(std::size_t count) noexcept;

  /// To memory: takes all of `bytes`, or returns false.
  bool write(Bytes bytes);

  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

  /// Why a step was refused.
  [[nodiscard]] Obstacle failure() const noexcept {
    return transfer_ ? transfer_->failure() : failure_;
  }

 private:
  /// How much of the present buffer is used, and has not moved yet.
  [[nodiscard]] std::size_t rest() const noexcept;
  [[nodiscard]] Reach region_part() const noexcept;
  [[nodiscard]] bool needs_check(const Reach& part) const noexcept;
  bool enter_buffer();
  void advance(std::size_t count) noexcept;

  const DomainKeys* keys_;
  LocalBuffer only_{0, 0, 0};
  std::span<const LocalBuffer> buffers_;
  Way way_;
  MemoryAccess wanted_;
  std::uint64_t left_;
  std::uint32_t offset_ = 0;
  bool has_signature_error_ = false;
  Obstacle failure_ = Obstacle::refused;
  /// Set while the present buffer is an mkey's.
  std::optional<MkeyTransfer> transfer_;
  RegionWriter writer_;
};

/// What a request fails with when that is in the way of one of its own buffers.
constexpr Status local_status(Obstacle obstacle) noexcept {
  if (obstacle == Obstacle::none) {
    return Status::success;
  }
  return obstacle == Obstacle::cipher_length ? Status::local_length_error
                                             : Status::local_protection_error;
}

}  // namespace verbline::detail
