#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "memory/mkey_state.hpp"
#include "offload/pipeline.hpp"

namespace verbline::detail {

/// The bytes of one transfer on their way through an mkey. It holds a piece at a time, and checks
/// the mkey and its regions anew for each. Once a step has been refused, it is of no more use.
///
/// Only finished wire bytes leave it, so what it fills may be memory that a peer can see.
class MkeyTransfer : NonMovable {
 public:
  /// A queue pair's transfer only records a wrong field, as on mlx5. A grant's transfer also fails,
  /// and the damaged block goes no further.
  enum class OnBadSignature : std::uint8_t { record, fail };

  /// The mkey has just located `extent`, which is not empty.
  MkeyTransfer(std::shared_ptr<MkeyState> mkey, TransformDirection direction, const Extent& extent,
               OnBadSignature on_bad_signature);

  /// To the wire: fills `out` with the next bytes, or returns false.
  bool read(MutableBytes out) noexcept;

  /// To memory: these three work as in `SgSink`. `space` gives no room, and `placed` returns false,
  /// if the transfer has failed.
  MutableBytes space() noexcept;
  [[nodiscard]] bool is_room_checked() const noexcept { return is_room_checked_; }
  bool placed(std::size_t count) noexcept;

  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

  /// Why a step was refused.
  [[nodiscard]] MkeyStatus failure() const noexcept { return failure_; }

 private:
  struct Scratch {
    // NOLINTNEXTLINE(*-member-init): the buffers are filled as far as they are used.
    Scratch(const TransformAttrs& attrs, TransformDirection direction,
            const Extent& extent) noexcept
        : pipeline(attrs, direction, extent) {}

    Pipeline pipeline;
    std::array<std::byte, Pipeline::piece> input;
    std::array<std::byte, Pipeline::max_output(Pipeline::piece)> output;
  };

  /// Up to `limit` of the next bytes in memory.
  [[nodiscard]] PinnedSpan pin_next(std::uint64_t limit) const noexcept;
  [[nodiscard]] bool needs_check(const PinnedSpan& part) noexcept;
  /// Copies from or into `part`.
  bool copy(const PinnedSpan& part, std::byte* to, Bytes from) noexcept;
  bool fail(MkeyStatus status) noexcept;
  void advance(std::size_t count) noexcept;
  bool transform(Bytes in, std::byte* out, std::size_t& written) noexcept;
  bool refill() noexcept;
  bool scatter(Bytes bytes) noexcept;

  std::shared_ptr<MkeyState> mkey_;
  std::shared_ptr<const MkeySettings> settings_;
  TransformDirection direction_;
  Layout::Cursor cursor_;
  std::uint64_t memory_left_;
  std::uint64_t wire_left_;
  OnBadSignature on_bad_signature_;
  bool has_signature_error_ = false;
  MkeyStatus failure_ = MkeyStatus::refused;
  /// The regions that the transfer has touched last. Layouts often take turns between two.
  std::array<const KeyedMemory*, 2> recent_regions_{};
  /// Null if the bytes stay as they are.
  std::unique_ptr<Scratch> scratch_;
  Bytes pending_output_;
  /// Held from `space` to `placed`, if the room is in a region.
  AccessRight::Pin room_pin_;
  bool is_room_checked_ = false;
};

}  // namespace verbline::detail
