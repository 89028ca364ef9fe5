#include "offload/pipeline.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {

namespace {

/// Whether the signature has one domain, and the cipher's data units are exactly that domain's
/// blocks without their fields.
bool ciphers_bare_blocks(const TransformAttrs& attrs) noexcept {
  const auto& [memory, wire, check_mask, copy_mask] = *attrs.signature;
  const auto& ciphered_side = attrs.ciphers_memory() ? memory : wire;
  return !ciphered_side && (memory ? memory : wire)->block_size == attrs.cipher->data_unit_size;
}

}  // namespace

// NOLINTNEXTLINE(*-member-init): `scratch_` is written before it is read.
Pipeline::Pipeline(const TransformAttrs& attrs, TransformDirection direction,
                   const Extent& extent) noexcept {
  static_assert(max_output(piece) <= scratch_size);
  if (!attrs.cipher) {
    add_signature(*attrs.signature, direction, extent);
    return;
  }
  CipherStage& cipher = cipher_stage_.emplace(*attrs.cipher, direction,
                                              attrs.ciphers_memory() ? extent.memory : extent.wire);
  if (!attrs.signature) {
    stages_[stage_count_++] = &cipher;
  } else if (ciphers_bare_blocks(attrs)) {
    add_signature(*attrs.signature, direction, extent, &cipher);
  } else if (attrs.ciphers_memory() == (direction == TransformDirection::to_wire)) {
    stages_[stage_count_++] = &cipher;
    add_signature(*attrs.signature, direction, extent);
  } else {
    add_signature(*attrs.signature, direction, extent);
    stages_[stage_count_++] = &cipher;
  }
}

void Pipeline::add_signature(const Signature& signature, TransformDirection direction,
                             const Extent& extent, CipherStage* cipher) noexcept {
  SignatureStage::Plan first{.from = signature.memory,
                             .to = signature.wire,
                             .in_total = extent.memory.length,
                             .out_total = extent.wire.length,
                             .data_offset = extent.data.offset,
                             .cipher = cipher};
  if (direction == TransformDirection::to_memory) {
    std::swap(first.from, first.to);
    std::swap(first.in_total, first.out_total);
  }
  SignatureStage::Plan second = first;
  const bool reblocks = first.from && first.to && first.from->block_size != first.to->block_size;
  if (reblocks) {
    first.to = second.from = std::nullopt;
    first.out_total = second.in_total = extent.data.length;
  }
  stages_[stage_count_++] = &signature_stages_[0].emplace(signature, first);
  if (reblocks) {
    stages_[stage_count_++] = &signature_stages_[1].emplace(signature, second);
  }
}

std::optional<std::size_t> Pipeline::run(Bytes in, std::byte* out) noexcept {
  if (!cipher_stage_) {
    return run_stages(in, out);
  }
  const auto written =
      cipher_stage_->acquire_key() ? std::optional(run_stages(in, out)) : std::nullopt;
  cipher_stage_->release_key();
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
