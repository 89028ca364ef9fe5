#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "memory/mkey_state.hpp"
#include "offload/pipeline.hpp"

namespace verbline::detail {

/// Moves the bytes of one transfer through an mkey's layout, signature and cipher. It works piece
/// by piece, and checks the mkey and its regions again for each piece. After a failure it cannot be
/// used any more.
///
/// `read` writes only finished wire bytes, so its output may be memory that a peer can see.
class MkeyTransfer : NonMovable {
 public:
  /// What a signature error does. For a QP it is only recorded, as on mlx5. For a grant the
  /// transfer also fails, and the damaged block is not passed on.
  enum class OnBadSignature : std::uint8_t { record, fail };

  /// `extent` is not empty, and comes from a call of `MkeyState::locate` just before.
  MkeyTransfer(std::shared_ptr<MkeyState> mkey, TransformDirection direction, const Extent& extent,
               OnBadSignature on_bad_signature);

  /// To the wire: fills `out` with the next bytes. Returns false if the transfer has failed.
  bool read(MutableBytes out) noexcept;

  /// To memory: these three work as in `SgSink`. `space` gives no room, and `placed` returns false,
  /// if the transfer has failed.
  MutableBytes space() noexcept;
  [[nodiscard]] bool is_room_checked() const noexcept { return is_room_checked_; }
  bool placed(std::size_t count) noexcept;

  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

  /// Why the transfer has failed.
  [[nodiscard]] MkeyStatus failure() const noexcept { return failure_; }

 private:
  struct Scratch {
    // NOLINTNEXTLINE(*-member-init): each byte of the buffers is written before it is read.
    Scratch(const TransformAttrs& attrs, TransformDirection direction,
            const Extent& extent) noexcept
        : pipeline(attrs, direction, extent) {}

    Pipeline pipeline;
    std::array<std::byte, Pipeline::piece> input;
    std::array<std::byte, Pipeline::max_output(Pipeline::piece)> output;
  };

  /// Pins up to `limit` of the next bytes in memory. Gives nothing if the mkey has been
  /// reconfigured, or if the region's key is refused.
  [[nodiscard]] PinnedSpan pin_next(std::uint64_t limit) const noexcept;
  [[nodiscard]] bool needs_check(const PinnedSpan& part) noexcept;
  /// Copies `from` to `to`. One of the two is `part`, which decides whether the copy is checked.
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
  /// The last two regions that the transfer has accessed. Layouts often alternate between two
  /// regions.
  std::array<const KeyedMemory*, 2> recent_regions_{};
  /// Null if the mkey has neither a signature nor a cipher.
  std::unique_ptr<Scratch> scratch_;
  /// Transformed bytes in `scratch_` that `read` has not returned yet.
  Bytes pending_output_;
  /// Held from `space` to `placed`, if the room is in a region.
  AccessRight::Pin room_pin_;
  bool is_room_checked_ = false;
};

}  // namespace verbline::detail
