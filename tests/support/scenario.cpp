#include "support/scenario.hpp"

#include <algorithm>
#include <array>

namespace verbline::test {
namespace {

using Domain = std::optional<SignatureDomain>;

std::uint32_t any_block_size(Dice& dice) {
  constexpr std::array<std::uint32_t, 8> sizes{512, 512, 512, 520, 520, 4048, 4096, 4160};
  return sizes[dice.below(sizes.size())];
}

SignatureDomain any_domain(Dice& dice, const Domain& alike) {
  SignatureDomain domain;
  domain.type = dice.one_in(3) ? SignatureType::t10dif : static_cast<SignatureType>(dice.below(4));
  domain.block_size = any_block_size(dice);
  if (alike) {
    domain.type = alike->type;
    domain.block_size = alike->block_size;
  }
  domain.seed = dice.one_in(2) ? 0 : seed_of_ones(domain.type);
  domain.guard = dice.one_in(3) ? DifGuard::ip_checksum : DifGuard::crc;
  domain.app_tag = dice.one_in(2) ? std::uint16_t{7} : static_cast<std::uint16_t>(dice.word());
  domain.ref_tag = dice.one_in(2) ? UINT32_MAX - 2 : static_cast<std::uint32_t>(dice.word());
  domain.ref_remap = !dice.one_in(3);
  domain.escape = static_cast<DifEscape>(dice.below(3));
  return domain;
}

Signature any_signature(Dice& dice) {
  Signature signature;
  const std::size_t sides = dice.below(4);
  if (sides != 0) {
    signature.memory = any_domain(dice, std::nullopt);
  }
  if (sides != 1) {
    signature.wire = any_domain(dice, sides == 2 ? signature.memory : std::nullopt);
  }
  signature.check_mask = dice.one_in(3) ? static_cast<std::uint8_t>(dice.word()) : UINT8_MAX;
  if (sides == 2 && dice.one_in(2)) {
    signature.copy_mask = static_cast<std::uint8_t>(dice.word());
  }
  return signature;
}

model::Recipe any_recipe(Dice& dice) {
  model::Recipe recipe;
  if (!dice.one_in(5)) {
    recipe.signature = any_signature(dice);
  }
  if (dice.one_in(2)) {
    return recipe;
  }
  Crypto& crypto = recipe.crypto.emplace();
  crypto.encrypt_on_tx = dice.one_in(2);
  const bool has_both = recipe.signature && recipe.signature->memory && recipe.signature->wire;
  const bool before = has_both ? crypto.encrypt_on_tx : dice.one_in(2);
  crypto.order = before ? SignatureOrder::before_crypto : SignatureOrder::after_crypto;
  crypto.data_unit_size = any_block_size(dice);
  if (recipe.signature && dice.one_in(2)) {
    const Domain& memory = recipe.signature->memory;
    crypto.data_unit_size = (memory ? memory : recipe.signature->wire)->block_size;
  }
  crypto.initial_tweak.low = dice.one_in(2) ? UINT64_MAX - dice.below(4) : dice.word();
  crypto.initial_tweak.high = dice.one_in(4) ? UINT64_MAX : dice.word();
  recipe.key = pattern(dice.one_in(2) ? 32 : 64, dice.word());
  return recipe;
}

/// Mostly a number of the units that matter to the recipe, and now and then a little off.
std::size_t any_extent(Dice& dice, const model::Recipe& recipe) {
  std::size_t unit = recipe.crypto ? recipe.crypto->data_unit_size : 1 + dice.below(2000);
  std::size_t field = 0;
  if (recipe.signature && !dice.one_in(4)) {
    const Domain& wire = recipe.signature->wire;
    field = wire ? field_size(wire->type) : 0;
    unit = (wire ? wire : recipe.signature->memory)->block_size + field;
  }
  const std::size_t whole = unit * (1 + dice.below(dice.one_in(4) ? 48 * kib / unit : 6));
  const std::array<std::size_t, 6> extents{
      whole, whole, whole, whole - field, whole - dice.below(unit), (whole + 16) / 16 * 16};
  return extents[dice.below(extents.size())];
}

/// Damages a few bytes, most of them in fields.
void damage(Dice& dice, const Domain& domain, Buffer& bytes) {
  for (std::size_t count = dice.below(4); count > 0; --count) {
    const std::size_t stride = domain ? domain->block_size + field_size(domain->type) : SIZE_MAX;
    if (bytes.size() < stride || dice.one_in(4)) {
      bytes[dice.below(bytes.size())] ^= std::byte{0x10};
      continue;
    }
    std::byte* end = bytes.data() + (stride * (1 + dice.below(bytes.size() / stride)));
    *(end - 1 - dice.below(field_size(domain->type))) ^= std::byte{0x01};
    if (dice.one_in(3)) {
      std::fill_n(end - 6, dice.one_in(2) ? 2 : 6, std::byte{0xff});
    }
  }
}

}  // namespace

Scenario::Scenario(std::uint64_t seed)
    : dice(seed), recipe(any_recipe(dice)), outward(dice.one_in(2)) {
  if (recipe.crypto) {
    key = EncryptionKey(recipe.key);
  }
  for (std::size_t tries = dice.one_in(6) ? 1 : 40; tries > 0 && !place; --tries) {
    offset = dice.one_in(3) ? 0 : any_extent(dice, recipe);
    length = any_extent(dice, recipe);
    place = model::place_of(recipe, offset, length);
  }
  if (!place) {
    return;
  }
  // Coming the other way, with nothing copied, any bytes get the right fields.
  model::Recipe maker = recipe;
  Domain checked;
  if (maker.signature) {
    maker.signature->copy_mask = 0;
    checked = outward ? maker.signature->memory : maker.signature->wire;
  }
  input = outward ? model::to_memory(maker, pattern(length, seed), offset).bytes
                  : model::to_wire(maker, pattern(place->length, seed), offset, length).bytes;
  damage(dice, checked, input);
  expected = outward ? model::to_wire(recipe, input, offset, length)
                     : model::to_memory(recipe, input, offset);
}

TransformOptions Scenario::options() const {
  TransformOptions options{.signature = recipe.signature, .crypto = recipe.crypto};
  if (options.crypto) {
    options.crypto->key = &key;
  }
  return options;
}

}  // namespace verbline::test
