#include "offload/stages.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace verbline::detail {
namespace {

Stage::Side side_of(const SignatureStage::Plan& plan, const std::optional<SignatureDomain>& domain,
                    std::uint64_t total) noexcept {
  const std::size_t block_size = (plan.from ? plan.from : plan.to)->block_size;
  return {.unit = block_size + (domain ? field_size(domain->type) : 0), .total = total};
}

/// How many blocks the cipher processes before their guards are computed. Batching pays because
/// each switch between the cipher's registers and the CRC's wider registers costs time.
std::size_t blocks_per_batch(std::size_t block_size) noexcept {
  static const std::size_t bytes = has_wide_products() ? cached_bytes : 0;
  return std::max<std::size_t>(bytes / block_size, 1);
}

}  // namespace

// NOLINTNEXTLINE(*-member-init): `partial_unit_` is written before it is read.
Stage::Stage(Side in, Side out) noexcept
    : in_unit_(in.unit),
      out_unit_(out.unit),
      units_left_(std::min(in.total / in.unit, out.total / out.unit)),
      in_rest_(in.total - (units_left_ * in.unit)),
      out_rest_(out.total - (units_left_ * out.unit)) {}

std::size_t Stage::run(Bytes in, std::byte* out) noexcept {
  std::size_t written = 0;
  while (!in.empty()) {
    const std::size_t wanted = units_left_ != 0 ? in_unit_ : in_rest_;
    Bytes ready = in;
    if (partial_size_ != 0 || in.size() < wanted) {
      const std::size_t more = std::min(in.size(), wanted - partial_size_);
      std::memcpy(partial_unit_.data() + partial_size_, in.data(), more);
      in = in.subspan(more);
      partial_size_ += more;
      if (partial_size_ < wanted) {
        break;
      }
      ready = {partial_unit_.data(), std::exchange(partial_size_, 0)};
    }
    if (units_left_ == 0) {
      run_rest(ready, {out + written, out_rest_});
      return written + out_rest_;
    }
    const std::size_t count = std::min(ready.size() / in_unit_, units_left_);
    run_units(ready.data(), count, out + written);
    units_left_ -= count;
    written += count * out_unit_;
    if (ready.data() != partial_unit_.data()) {
      in = in.subspan(count * in_unit_);
    }
  }
  return written;
}

SignatureStage::SignatureStage(const Signature& signature, const Plan& plan) noexcept
    : Stage(side_of(plan, plan.from, plan.in_total), side_of(plan, plan.to, plan.out_total)),
      from_(plan.from),
      to_(plan.to),
      cipher_(plan.cipher),
      block_size_((from_ ? from_ : to_)->block_size()),
      cipher_batch_(cipher_ != nullptr ? blocks_per_batch(block_size_) : 0),
      check_mask_(widen_mask(signature.check_mask)),
      copy_mask_(widen_mask(copy_mask_of(signature))),
      first_block_(plan.data_offset / block_size_),
      next_block_(first_block_) {}

inline std::uint64_t SignatureStage::check(const std::byte* block, std::uint64_t guard) noexcept {
  const std::uint64_t stored = from_->load(block + block_size_);
  const std::uint64_t wanted = from_->field(guard, next_block_);
  if (stored != wanted && !error_) [[unlikely]] {
    error_ = from_->compare(wanted, stored, check_mask_);
    if (error_) {
      error_->block = next_block_ - first_block_;
      error_->offset = ((error_->block + 1) * input_unit()) - 1;
    }
  }
  return stored;
}

inline std::size_t SignatureStage::cipher_block(std::size_t ahead, const std::byte* in,
                                                std::size_t count, std::byte* out) noexcept {
  if (ahead != 0) {
    return ahead - 1;
  }
  count = std::min(count, cipher_batch_);
  cipher_->apply({.size = block_size_,
                  .count = count,
                  .from_stride = input_unit(),
                  .to_stride = output_unit()},
                 in, out);
  return count - 1;
}

template <SignatureType type, bool is_ciphered>
void SignatureStage::add_fields(const std::byte* in, std::size_t count, std::byte* out) noexcept {
  const Fields fields = to_->with_constant_type(type);
  const std::size_t size = block_size_;
  [[maybe_unused]] std::size_t ahead = 0;
  for (std::uint64_t index = std::exchange(next_block_, next_block_ + count); count > 0;
       --count, ++index) {
    std::uint64_t guard = 0;
    if constexpr (!is_ciphered) {
      guard = fields.copy({in, size}, out);
    } else if (fields.has_fused_copy()) {
      // The fields make `out` unaligned to cache lines, which would slow the cipher's stores.
      // NOLINTNEXTLINE(*-member-init): the array is written before it is read.
      alignas(cache_line) std::array<std::byte, max_block> aligned;
      cipher_->apply({.size = size}, in, aligned.data());
      guard = fields.copy({aligned.data(), size}, out);
    } else {
      ahead = cipher_block(ahead, in, count, out);
      guard = fields.guard({out, size});
    }
    fields.store(fields.field(guard, index), out + size);
    in += size;
    out += size + fields.size();
  }
}

void SignatureStage::run_units(const std::byte* in, std::size_t count, std::byte* out) noexcept {
  if (!from_) {
    using enum SignatureType;
    static constexpr std::array loops{std::array{&SignatureStage::add_fields<t10dif, false>,
                                                 &SignatureStage::add_fields<t10dif, true>},
                                      std::array{&SignatureStage::add_fields<crc32, false>,
                                                 &SignatureStage::add_fields<crc32, true>},
                                      std::array{&SignatureStage::add_fields<crc32c, false>,
                                                 &SignatureStage::add_fields<crc32c, true>},
                                      std::array{&SignatureStage::add_fields<crc64_xp10, false>,
                                                 &SignatureStage::add_fields<crc64_xp10, true>}};
    const auto loop = loops[static_cast<std::size_t>(to_->type())][cipher_ != nullptr ? 1 : 0];
    (this->*loop)(in, count, out);
    return;
  }
  for (std::size_t ahead = 0; count > 0; --count, ++next_block_, in += input_unit()) {
    const Bytes data(in, block_size_);
    std::uint64_t guard = 0;
    if (cipher_ != nullptr) {
      ahead = cipher_block(ahead, in, count, out);
      guard = from_->guard(data);
    } else {
      guard = from_->copy(data, out);
    }
    out += block_size_;
    const std::uint64_t stored = check(in, guard);
    if (to_) {
      const std::uint64_t fresh =
          to_->field(to_->has_guard_of(*from_) ? guard : to_->guard(data), next_block_);
      to_->store((stored & copy_mask_) | (fresh & ~copy_mask_), out);
      out += to_->size();
    }
  }
}

void SignatureStage::run_rest(Bytes in, MutableBytes out) noexcept {
  // The transfer may end after a block but before its wire field, while memory has a field there.
  const Bytes data = in.first(std::min(in.size(), block_size_));
  if (cipher_ != nullptr) {
    cipher_->apply({.size = data.size()}, data.data(), out.data());
  } else {
    std::memcpy(out.data(), data.data(), data.size());
  }
  if (in.size() > data.size()) {
    check(in.data(), from_->guard(data));
  } else if (out.size() > data.size()) {
    to_->store(to_->field(to_->guard(out.first(block_size_)), next_block_), &out[block_size_]);
  }
}

CipherStage::CipherStage(const Cipher& cipher, TransformDirection direction, Span range) noexcept
    : Stage({.unit = cipher.data_unit_size, .total = range.length},
            {.unit = cipher.data_unit_size, .total = range.length}),
      key_(cipher.secret.get()),
      encrypts_(cipher.encrypt_on_tx == (direction == TransformDirection::to_wire)),
      tweak_(cipher.initial_tweak + (range.offset / cipher.data_unit_size)) {}

void CipherStage::run_units(const std::byte* in, std::size_t count, std::byte* out) noexcept {
  const std::size_t unit = input_unit();
  apply({.size = unit, .count = count, .from_stride = unit, .to_stride = unit}, in, out);
}

void CipherStage::run_rest(Bytes in, MutableBytes out) noexcept {
  apply({.size = in.size()}, in.data(), out.data());
}

}  // namespace verbline::detail
