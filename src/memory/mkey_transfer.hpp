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
class MkeyTransfer : Pinned {
 public:
  /// The mkey has just located `extent`, which is not empty.
  MkeyTransfer(std::shared_ptr<MkeyState> mkey, Way way, const Extent& extent);

  /// To the wire: fills `out` with the next bytes, or returns false.
  bool read(MutableBytes out) noexcept;

  /// To memory: room for the next bytes, or none. `placed` follows each that gave room.
  MutableBytes space() noexcept;
  bool placed(std::size_t count) noexcept;

  [[nodiscard]] bool has_signature_error() const noexcept { return has_signature_error_; }

 private:
  struct Workshop {
    // NOLINTNEXTLINE(*-member-init): the buffers are filled as far as they are used.
    Workshop(const Recipe& recipe, Way way, const Extent& extent) noexcept
        : pipeline(recipe, way, extent) {}

    Pipeline pipeline;
    std::array<std::byte, Pipeline::piece> input;
    std::array<std::byte, Pipeline::most_output(Pipeline::piece)> output;
  };

  /// Up to `limit` of the next bytes in memory.
  [[nodiscard]] Reach next(std::uint64_t limit) const noexcept;
  void advance(std::size_t count) noexcept;
  bool transform(Bytes in, std::byte* out, std::size_t& written) noexcept;
  bool refill() noexcept;
  bool scatter(Bytes bytes) noexcept;

  std::shared_ptr<MkeyState> mkey_;
  std::shared_ptr<const MkeySettings> settings_;
  Way way_;
  Layout::Cursor cursor_;
  std::uint64_t memory_left_;
  std::uint64_t wire_left_;
  bool has_signature_error_ = false;
  /// Null if the bytes stay as they are.
  std::unique_ptr<Workshop> workshop_;
  Bytes unread_;
  Permit::Pin held_;
};

}  // namespace verbline::detail
