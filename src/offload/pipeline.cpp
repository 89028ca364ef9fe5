#include "offload/pipeline.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {

// NOLINTNEXTLINE(*-member-init): `scratch_` is filled as far as it is used.
Pipeline::Pipeline(const Recipe& recipe, Way way, const Extent& extent) noexcept {
  static_assert(most_output(piece) <= scratch_size);
  const bool ciphers_first = recipe.cipher && recipe.ciphers_memory() == (way == Way::to_wire);
  if (recipe.signature && !ciphers_first) {
    add_signature(*recipe.signature, way, extent);
  }
  if (recipe.cipher) {
    key_ = recipe.cipher->secret.get();
    stages_[stage_count_++] = &ciphering_.emplace(
        *recipe.cipher, way, recipe.ciphers_memory() ? extent.memory : extent.wire);
  }
  if (recipe.signature && ciphers_first) {
    add_signature(*recipe.signature, way, extent);
  }
}

void Pipeline::add_signature(const Signature& signature, Way way, const Extent& extent) noexcept {
  SignatureStage::Plan first{.from = signature.memory,
                             .to = signature.wire,
                             .in_total = extent.memory.length,
                             .out_total = extent.wire.length,
                             .data_offset = extent.data.offset};
  if (way == Way::to_memory) {
    std::swap(first.from, first.to);
    std::swap(first.in_total, first.out_total);
  }
  SignatureStage::Plan second = first;
  const bool reblocks = first.from && first.to && first.from->block_size != first.to->block_size;
  if (reblocks) {
    first.to = second.from = std::nullopt;
    first.out_total = second.in_total = extent.data.length;
  }
  stages_[stage_count_++] = &signing_[0].emplace(signature, first);
  if (reblocks) {
    stages_[stage_count_++] = &signing_[1].emplace(signature, second);
  }
}

std::optional<std::size_t> Pipeline::run(Bytes in, std::byte* out) noexcept {
  if (!ciphering_) {
    return run_stages(in, out);
  }
  const auto written =
      ciphering_->lease.emplace(*key_) ? std::optional(run_stages(in, out)) : std::nullopt;
  ciphering_->lease.reset();
  return written;
}

std::size_t Pipeline::run_stages(Bytes in, std::byte* out) noexcept {
  const std::size_t last = stage_count_ - 1;
  const std::size_t step = last == 0 ? in.size() : piece - (piece % stages_[0]->input_unit());
  std::size_t written = 0;
  while (!in.empty()) {
    Bytes part = in.first(std::min(step, in.size()));
    in = in.subspan(part.size());
    for (std::size_t index = 0; index < last; ++index) {
      part = {scratch_[index].data(), stages_[index]->run(part, scratch_[index].data())};
    }
    written += stages_[last]->run(part, out + written);
  }
  return written;
}

}  // namespace verbline::detail
