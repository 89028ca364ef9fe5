#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "offload/stages.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// Takes one transfer through the steps of a recipe, a cache-sized piece at a time.
class Pipeline : NonMovable {
 public:
  static constexpr std::size_t piece = cached_bytes;

  /// The most that `size` bytes can bring out, with what each stage has held back.
  static constexpr std::size_t max_output(std::size_t size) noexcept {
    const std::size_t all = size + (max_stages * max_unit);
    return all + (all / 32);
  }

  /// `attrs` is not plain, has located `extent`, and outlives this.
  Pipeline(const TransformAttrs& attrs, TransformDirection direction,
           const Extent& extent) noexcept;

  /// Takes the next bytes, and returns how many it has written to `out`: nothing if the key has
  /// been destroyed. The cipher leaves secrets in `out` for a moment, so no peer may be able to see
  /// that.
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
  /// Blocks of two sizes take two stages.
  std::array<std::optional<SignatureStage>, 2> signature_stages_;
  std::array<Stage*, max_stages> stages_{};
  std::size_t stage_count_ = 0;
  std::array<std::array<std::byte, scratch_size>, max_stages - 1> scratch_;
};

}  // namespace verbline::detail
