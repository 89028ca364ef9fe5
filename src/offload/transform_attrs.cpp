#include "offload/transform_attrs.hpp"

#include <algorithm>

#include "offload/fields.hpp"
#include "util/errors.hpp"

namespace verbline::detail {
namespace {

using Domain = std::optional<SignatureDomain>;

/// No sum of sizes below this overflows.
constexpr std::uint64_t max_size = std::uint64_t{1} << 62U;

constexpr std::uint64_t cipher_block = 16;

std::uint64_t stride_of(const SignatureDomain& domain) noexcept {
  return domain.block_size + field_size(domain.type);
}

std::uint64_t with_fields(const Domain& domain, std::uint64_t data) noexcept {
  return domain ? data + (data / domain->block_size * field_size(domain->type)) : data;
}

/// The number of data bytes in `size` bytes of blocks and fields. With `needs_field`, a block whose
/// field is missing counts as incomplete.
std::uint64_t without_fields(const Domain& domain, std::uint64_t size, bool needs_field) noexcept {
  if (!domain) {
    return size;
  }
  const std::uint64_t max_rest = domain->block_size - (needs_field ? 1 : 0);
  return (size / stride_of(*domain) * domain->block_size) +
         std::min(size % stride_of(*domain), max_rest);
}

MkeyStatus check_cipher(const Cipher& cipher, Span range) noexcept {
  const std::uint64_t unit = cipher.data_unit_size;
  if (range.offset % unit != 0) {
    return MkeyStatus::misaligned;
  }
  if (cipher.secret->is_wiped()) {
    return MkeyStatus::no_key;
  }
  if (cipher.secret->tag() && cipher.secret->tag() != cipher.key_tag) {
    return MkeyStatus::wrong_key_tag;
  }
  const std::uint64_t rest = range.length % unit;
  const bool fits = rest == 0 || (range.length % cipher_block == 0 && rest >= cipher_block &&
                                  rest <= unit - cipher_block);
  return fits ? MkeyStatus::none : MkeyStatus::cipher_length;
}

}  // namespace

std::string_view explain(MkeyStatus mkey_status) noexcept {
  switch (mkey_status) {
    case MkeyStatus::refused:
      return "a key was refused";
    case MkeyStatus::unusable:
      return "the mkey has no layout, or a region of that is gone or may not be written";
    case MkeyStatus::no_right:
      return "the mkey's access does not allow it";
    case MkeyStatus::out_of_bounds:
      return "the range goes past the end";
    case MkeyStatus::misaligned:
      return "it starts inside a block or a data unit, or ends inside a field";
    case MkeyStatus::no_key:
      return "the encryption key was destroyed, is the parent process's, or was never configured";
    case MkeyStatus::wrong_key_tag:
      return "crypto.key_tag is not the key's";
    case MkeyStatus::cipher_length:
      return "a length that is not whole data units must be a multiple of 16, and its last unit "
             "must be at least 16 bytes long and 16 short of a whole one";
    case MkeyStatus::no_word:
      return "an atomic needs the right, and an aligned word that is neither split nor transformed";
    case MkeyStatus::memory_fault:
      return "the registered memory is unmapped, protected, or past the end of its file";
    case MkeyStatus::bad_signature:
      return "a block failed its signature check";
    case MkeyStatus::none:
      break;
  }
  return "no reason is known";
}

Cipher::Cipher(const Crypto& crypto) : Crypto(crypto) {
  if (key == nullptr || Internals::of(*key) == nullptr) {
    throw Error(Errc::invalid_argument, "crypto.key is null, or an empty handle");
  }
  if (order > SignatureOrder::after_crypto) {
    throw Error(Errc::invalid_argument, "crypto.order has no known value");
  }
  check_block_size("crypto.data_unit_size", data_unit_size);
  secret = Internals::of(*std::exchange(key, nullptr));
}

void TransformAttrs::check() const {
  if (!signature) {
    return;
  }
  check_signature(*signature);
  if (cipher && signature->memory && signature->wire &&
      cipher->encrypt_on_tx == (cipher->order == SignatureOrder::after_crypto)) {
    throw make_error(Errc::invalid_argument,
                     "crypto.order must be {} if encrypt_on_tx is {} and both sides have fields",
                     cipher->encrypt_on_tx ? "before_crypto" : "after_crypto",
                     cipher->encrypt_on_tx);
  }
}

bool TransformAttrs::ciphers_memory() const noexcept {
  // The cipher never sees the fields of the side that has the plaintext, whatever the order says.
  if (signature && (cipher->encrypt_on_tx ? signature->memory : signature->wire)) {
    return !cipher->encrypt_on_tx;
  }
  return cipher->order == SignatureOrder::after_crypto;
}

std::uint64_t TransformAttrs::wire_size(std::uint64_t memory_size) const noexcept {
  return signature
             ? with_fields(signature->wire, without_fields(signature->memory, memory_size, true))
             : memory_size;
}

std::uint64_t TransformAttrs::memory_size(std::uint64_t wire_size) const noexcept {
  return signature
             ? with_fields(signature->memory, without_fields(signature->wire, wire_size, false))
             : wire_size;
}

MkeyStatus TransformAttrs::locate(Span wire, Extent& extent) const noexcept {
  if (wire.offset > max_size || wire.length > max_size) {
    return MkeyStatus::out_of_bounds;
  }
  extent = {.memory = wire, .data = wire, .wire = wire};
  if (signature) {
    const Domain& wire_domain = signature->wire;
    const Domain& memory_domain = signature->memory;
    extent.data = {.offset = without_fields(wire_domain, wire.offset, false),
                   .length = without_fields(wire_domain, wire.length, false)};
    if ((wire_domain && (wire.offset % stride_of(*wire_domain) != 0 ||
                         wire.length % stride_of(*wire_domain) > wire_domain->block_size)) ||
        (memory_domain && extent.data.offset % memory_domain->block_size != 0)) {
      return MkeyStatus::misaligned;
    }
    extent.memory = {.offset = with_fields(memory_domain, extent.data.offset),
                     .length = with_fields(memory_domain, extent.data.length)};
  }
  return cipher ? check_cipher(*cipher, ciphers_memory() ? extent.memory : wire) : MkeyStatus::none;
}

}  // namespace verbline::detail
