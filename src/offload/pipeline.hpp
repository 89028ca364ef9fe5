#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "offload/stages.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// Runs the bytes of one transfer through the signature and cipher stages of a `TransformAttrs`, in
/// pieces that fit into the L1 cache.
class Pipeline : NonMovable {
 public:
  static constexpr std::size_t piece = cached_bytes;

  /// The largest output for `size` bytes of input, including bytes that the stages have buffered.
  static constexpr std::size_t max_output(std::size_t size) noexcept {
    const std::size_t all = size + (max_stages * max_unit);
    return all + (all / 32);
  }

  /// `attrs` is not plain, and outlives the pipeline. `extent` comes from `attrs.locate`.
  Pipeline(const TransformAttrs& attrs, TransformDirection direction,
           const Extent& extent) noexcept;

  /// Transforms the next bytes, and returns the number of bytes written to `out`, or nothing if the
  /// encryption key has been destroyed. The cipher briefly leaves secret values in `out`, so `out`
  /// must not be visible to a peer.
  std::optional<std::size_t> run(Bytes in, std::byte* out) noexcept;

  [[nodiscard]] std::optional<SignatureError> error() const noexcept {
    return signature_stages_[0] ? signature_stages_[0]->error() : std::nullopt;
  }

 private:
  static constexpr std::size_t max_stages = 3;
  static constexpr std::size_t scratch_size = 24 * kib;

  void add_signature(const Signature& signature, TransformDirection direction, const Extent& extent,
                     CipherStage* cipher = nullptr) noexcept;
  std::size_t run_stages(Bytes in, std::byte* out) noexcept;

  std::optional<CipherStage> cipher_stage_;
  /// Two stages are needed if the two domains have different block sizes.
  std::array<std::optional<SignatureStage>, 2> signature_stages_;
  std::array<Stage*, max_stages> stages_{};
  std::size_t stage_count_ = 0;
  std::array<std::array<std::byte, scratch_size>, max_stages - 1> scratch_;
};

}  // namespace verbline::detail
