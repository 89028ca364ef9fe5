#include "support/offload_model.hpp"

#include <gcrypt.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace verbline::test::model {
namespace {

using Domain = std::optional<SignatureDomain>;
using CipherBlock = std::array<std::uint8_t, 16>;

std::uint64_t big_endian(Bytes bytes) {
  std::uint64_t value = 0;
  for (const std::byte byte : bytes) {
    value = (value << 8U) | std::to_integer<std::uint64_t>(byte);
  }
  return value;
}

void append_big_endian(Buffer& bytes, std::uint64_t value, std::size_t size) {
  for (; size > 0; --size) {
    bytes.push_back(static_cast<std::byte>(value >> (8 * (size - 1))));
  }
}

void append(Buffer& bytes, Bytes more) { bytes.insert(bytes.end(), more.begin(), more.end()); }

std::uint64_t mirrored(std::uint64_t value, unsigned width) {
  std::uint64_t mirror = 0;
  for (unsigned bit = 0; bit < width; ++bit) {
    mirror |= ((value >> bit) & 1U) << (width - 1 - bit);
  }
  return mirror;
}

std::uint64_t crc(unsigned width, std::uint64_t polynomial, bool reflected, std::uint64_t state,
                  Bytes data) {
  state = reflected ? mirrored(state, width) : state;
  for (const std::byte byte : data) {
    for (unsigned bit = 0; bit < 8; ++bit) {
      const std::uint64_t in = std::to_integer<std::uint64_t>(byte) >> (reflected ? bit : 7 - bit);
      state = (state << 1U) ^ (((state >> (width - 1)) ^ in) % 2 == 1 ? polynomial : 0);
    }
  }
  state &= UINT64_MAX >> (64 - width);
  return reflected ? mirrored(state, width) : state;
}

std::uint64_t ones_complement_sum(std::uint64_t sum, Bytes data) {
  for (std::size_t index = 0; index < data.size(); ++index) {
    sum += std::to_integer<std::uint64_t>(data[index]) << (index % 2 == 0 ? 8U : 0U);
    sum -= sum > 0xffff ? 0xffff : 0;
  }
  return sum;
}

class Aes {
 public:
  explicit Aes(Bytes key) {
    gcry_check_version(nullptr);
    if (gcry_cipher_open(&cipher_, key.size() == 16 ? GCRY_CIPHER_AES128 : GCRY_CIPHER_AES256,
                         GCRY_CIPHER_MODE_ECB, 0) != 0 ||
        gcry_cipher_setkey(cipher_, key.data(), key.size()) != 0) {
      throw std::runtime_error("libgcrypt has no AES");
    }
  }
  Aes(const Aes&) = delete;
  Aes& operator=(const Aes&) = delete;
  ~Aes() { gcry_cipher_close(cipher_); }

  void run(bool encrypt, void* block) const {
    (encrypt ? gcry_cipher_encrypt : gcry_cipher_decrypt)(cipher_, block, 16, nullptr, 0);
  }

 private:
  gcry_cipher_hd_t cipher_ = nullptr;
};

CipherBlock doubled(CipherBlock mask) {
  unsigned carry = 0;
  for (std::uint8_t& byte : mask) {
    carry += 2U * byte;
    byte = static_cast<std::uint8_t>(carry);
    carry >>= 8U;
  }
  mask[0] ^= static_cast<std::uint8_t>(carry * 0x87);
  return mask;
}

std::size_t stride(const SignatureDomain& domain) {
  return domain.block_size + field_size(domain.type);
}

std::size_t with_fields(const Domain& domain, std::size_t data) {
  return domain ? data + (data / domain->block_size * field_size(domain->type)) : data;
}

std::size_t without_fields(const Domain& domain, std::size_t size) {
  return domain ? size - (size / stride(*domain) * field_size(domain->type)) : size;
}

/// Whether the cipher comes first on the way to the wire. These are the rows of the manual's table,
/// and the two cases that are taken for the rows D and G.
bool ciphers_memory(const Recipe& recipe) {
  const bool after = recipe.crypto->order == SignatureOrder::after_crypto;
  if (!recipe.signature) {
    return after;
  }
  if (recipe.crypto->encrypt_on_tx) {
    return after && !recipe.signature->memory;
  }
  return after || !recipe.signature->memory;
}

bool cipher_takes(const Crypto& crypto, Place seen) {
  const std::size_t unit = crypto.data_unit_size;
  const std::size_t rest = seen.length % unit;
  return seen.offset % unit == 0 &&
         (rest == 0 || (seen.length % 16 == 0 && rest >= 16 && rest + 16 <= unit));
}

Buffer cipher_step(const Recipe& recipe, bool outward, Bytes in, std::size_t offset) {
  const std::size_t unit = recipe.crypto->data_unit_size;
  Buffer out;
  for (std::size_t at = 0; at < in.size(); at += unit) {
    Tweak tweak = recipe.crypto->initial_tweak;
    for (std::size_t count = (offset + at) / unit; count > 0; --count) {
      tweak.high += ++tweak.low == 0 ? 1U : 0U;
    }
    append(out, xts(recipe.key, recipe.crypto->encrypt_on_tx == outward, tweak,
                    in.subspan(at, std::min(unit, in.size() - at))));
  }
  return out;
}

bool selects(unsigned mask, std::size_t byte) { return (mask & (0x80U >> byte)) != 0; }

std::optional<SignatureError> check(const SignatureDomain& domain, unsigned mask, Bytes wanted,
                                    Bytes stored) {
  using enum SignatureError::Kind;
  std::vector<std::pair<SignatureError::Kind, Place>> parts{{guard, {0, stored.size()}}};
  if (domain.type == SignatureType::t10dif) {
    parts = {{guard, {0, 2}}, {app_tag, {2, 2}}, {ref_tag, {4, 4}}};
    if (big_endian(stored.subspan(2, 2)) == 0xffff &&
        (domain.escape == DifEscape::app_tag || (domain.escape == DifEscape::app_and_ref_tag &&
                                                 big_endian(stored.subspan(4)) == 0xffff'ffff))) {
      return std::nullopt;
    }
  }
  for (const auto& [kind, part] : parts) {
    for (std::size_t byte = part.offset; byte < part.offset + part.length; ++byte) {
      if (selects(mask, byte) && wanted[byte] != stored[byte]) {
        return SignatureError{.kind = kind,
                              .expected = big_endian(wanted.subspan(part.offset, part.length)),
                              .actual = big_endian(stored.subspan(part.offset, part.length))};
      }
    }
  }
  return std::nullopt;
}

bool is_copied(const Signature& signature, std::size_t byte) {
  const Domain& one = signature.memory;
  const Domain& other = signature.wire;
  if (!one || !other || one->type != other->type || one->block_size != other->block_size) {
    return false;
  }
  if (signature.copy_mask) {
    return selects(*signature.copy_mask, byte);
  }
  if (one->type != SignatureType::t10dif) {
    return true;
  }
  if (byte < 2) {
    return one->guard == other->guard && one->seed == other->seed;
  }
  return byte < 4 ? one->app_tag == other->app_tag : one->ref_tag == other->ref_tag;
}

/// Gives the data alone, and puts each block's field in `fields`.
Result strip(const SignatureDomain& domain, unsigned mask, Bytes in, std::size_t data_offset,
             std::vector<Bytes>& fields) {
  Result data;
  for (; in.size() >= stride(domain); in = in.subspan(stride(domain))) {
    const Bytes block = in.first(domain.block_size);
    const std::size_t index = fields.size();
    fields.push_back(in.subspan(block.size(), field_size(domain.type)));
    auto error = check(domain, mask, field(domain, block, (data_offset / block.size()) + index),
                       fields.back());
    if (error && !data.error) {
      error->block = index;
      error->offset = ((index + 1) * stride(domain)) - 1;
      data.error = error;
    }
    append(data.bytes, block);
  }
  append(data.bytes, in);
  return data;
}

Result signature_step(const Signature& signature, bool outward, Bytes in, std::size_t offset) {
  const Domain& from = outward ? signature.memory : signature.wire;
  const Domain& to = outward ? signature.wire : signature.memory;
  const std::size_t data_offset = without_fields(signature.wire, offset);
  std::vector<Bytes> old_fields;
  Result data = from ? strip(*from, signature.check_mask, in, data_offset, old_fields)
                     : Result{.bytes = {in.begin(), in.end()}};
  if (!to) {
    return data;
  }
  Result out{.bytes = {}, .error = data.error};
  Bytes rest = data.bytes;
  for (std::size_t index = 0; rest.size() >= to->block_size; ++index) {
    const Bytes block = rest.first(to->block_size);
    Buffer fresh = field(*to, block, (data_offset / block.size()) + index);
    for (std::size_t byte = 0; byte < fresh.size() && index < old_fields.size(); ++byte) {
      fresh[byte] = is_copied(signature, byte) ? old_fields[index][byte] : fresh[byte];
    }
    append(out.bytes, block);
    append(out.bytes, fresh);
    rest = rest.subspan(block.size());
  }
  append(out.bytes, rest);
  return out;
}

Result convert(const Recipe& recipe, bool outward, Bytes in, std::size_t offset,
               std::size_t length) {
  const Place place = place_of(recipe, offset, length).value();
  const bool ciphers_first = recipe.crypto && ciphers_memory(recipe) == outward;
  Result result{.bytes = {in.begin(), in.end()}};
  if (ciphers_first) {
    result.bytes = cipher_step(recipe, outward, result.bytes, outward ? place.offset : offset);
  }
  if (recipe.signature) {
    result = signature_step(*recipe.signature, outward, result.bytes, offset);
    // The wire may end just before a field.
    result.bytes.resize(outward ? length : place.length);
  }
  if (recipe.crypto && !ciphers_first) {
    result.bytes = cipher_step(recipe, outward, result.bytes, outward ? offset : place.offset);
  }
  return result;
}

}  // namespace

std::uint64_t advance(const SignatureDomain& domain, std::uint64_t state, Bytes data) {
  switch (domain.type) {
    case SignatureType::crc32:
      return crc(32, 0x04C1'1DB7, false, state, data);
    case SignatureType::crc32c:
      return crc(32, 0x1EDC'6F41, true, state, data);
    case SignatureType::crc64_xp10:
      return crc(64, 0xAD93'D235'94C9'3659, true, state, data);
    default:
      return domain.guard == DifGuard::crc ? crc(16, 0x8BB7, false, state, data)
                                           : ones_complement_sum(state, data);
  }
}

Buffer field(const SignatureDomain& domain, Bytes block, std::uint64_t index) {
  const std::uint64_t state = advance(domain, domain.seed, block);
  Buffer bytes;
  if (domain.type == SignatureType::t10dif) {
    append_big_endian(bytes, domain.guard == DifGuard::crc ? state : ~state, 2);
    append_big_endian(bytes, domain.app_tag, 2);
    append_big_endian(bytes, domain.ref_tag + (domain.ref_remap ? index : 0), 4);
    return bytes;
  }
  append_big_endian(bytes, ~state, field_size(domain.type));
  if (domain.type != SignatureType::crc32) {
    std::ranges::reverse(bytes);
  }
  return bytes;
}

Buffer xts(Bytes key, bool encrypt, Tweak tweak, Bytes unit) {
  const Aes data_cipher(key.first(key.size() / 2));
  CipherBlock mask{};
  for (std::size_t byte = 0; byte < 16; ++byte) {
    mask[byte] = static_cast<std::uint8_t>((byte < 8 ? tweak.low : tweak.high) >> (byte % 8 * 8));
  }
  Aes(key.last(key.size() / 2)).run(true, mask.data());
  Buffer out(unit.begin(), unit.end());
  const auto run = [&](std::byte* block, const CipherBlock& with) {
    const auto add_mask = [&] {
      for (std::size_t byte = 0; byte < 16; ++byte) {
        block[byte] ^= std::byte{with[byte]};
      }
    };
    add_mask();
    data_cipher.run(encrypt, block);
    add_mask();
  };
  const std::size_t rest = out.size() % 16;
  std::byte* block = out.data();
  for (std::size_t left = (out.size() / 16) - (rest != 0 ? 1 : 0); left > 0; --left, block += 16) {
    run(block, mask);
    mask = doubled(mask);
  }
  if (rest != 0) {
    // The last whole block lends its tail to the rest.
    run(block, encrypt ? mask : doubled(mask));
    std::swap_ranges(block, block + rest, block + 16);
    run(block, encrypt ? doubled(mask) : mask);
  }
  return out;
}

std::optional<Place> place_of(const Recipe& recipe, std::size_t offset, std::size_t length) {
  const Signature signature = recipe.signature.value_or(Signature());
  const Domain& wire = signature.wire;
  const std::size_t data_offset = without_fields(wire, offset);
  if ((wire && (offset % stride(*wire) != 0 || length % stride(*wire) > wire->block_size)) ||
      (signature.memory && data_offset % signature.memory->block_size != 0)) {
    return std::nullopt;
  }
  const Place place{.offset = with_fields(signature.memory, data_offset),
                    .length = with_fields(signature.memory, without_fields(wire, length))};
  if (recipe.crypto &&
      !cipher_takes(*recipe.crypto, ciphers_memory(recipe) ? place : Place{offset, length})) {
    return std::nullopt;
  }
  return place;
}

Result to_wire(const Recipe& recipe, Bytes memory, std::size_t offset, std::size_t length) {
  return convert(recipe, true, memory, offset, length);
}

Result to_memory(const Recipe& recipe, Bytes wire, std::size_t offset) {
  return convert(recipe, false, wire, offset, wire.size());
}

}  // namespace verbline::test::model
