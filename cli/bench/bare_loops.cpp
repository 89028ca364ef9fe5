#include "bench/bare_loops.hpp"

#include <gcrypt.h>
#include <isa-l/crc.h>
#include <isa-l/crc64.h>

#include <array>
#include <cstring>
#include <memory>

#include "buffer.hpp"
#include "common.hpp"

namespace cli {
namespace {

/// Makes a loop that appends a signature field to each block. `copy` copies one block, and returns
/// its field.
template <class Copy>
BareLoop adding_fields(std::string_view name, std::size_t block, Copy copy) {
  return {name, [=](vl::Bytes from, vl::MutableBytes to) {
            // ISA-L does not write to its source.
            auto* in = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(from.data()));
            auto* out = reinterpret_cast<unsigned char*>(to.data());
            for (std::size_t done = 0; done < from.size(); done += block) {
              const auto field = copy(in + done, out);
              std::memcpy(out + block, &field, sizeof field);
              out += block + sizeof field;
            }
          }};
}

std::uint64_t dif_field(std::uint16_t guard) { return __builtin_bswap16(guard); }

}  // namespace

std::vector<BareLoop> bare_dif(std::size_t block) {
  return {adding_fields("crc16_t10dif_copy", block,
                        [block](unsigned char* from, unsigned char* to) {
                          return dif_field(crc16_t10dif_copy(0, to, from, block));
                        }),
          adding_fields("memcpy and crc16_t10dif", block,
                        [block](unsigned char* from, unsigned char* to) {
                          std::memcpy(to, from, block);
                          return dif_field(crc16_t10dif(0, from, block));
                        })};
}

std::vector<BareLoop> bare_crc32c(std::size_t block) {
  return {adding_fields("memcpy and crc32_iscsi", block,
                        [block](unsigned char* from, unsigned char* to) {
                          std::memcpy(to, from, block);
                          return ~crc32_iscsi(from, static_cast<int>(block), 0);
                        })};
}

std::vector<BareLoop> bare_crc64(std::size_t block) {
  return {adding_fields("memcpy and crc64_ecma_refl", block,
                        [block](unsigned char* from, unsigned char* to) {
                          std::memcpy(to, from, block);
                          return crc64_ecma_refl(0, from, block);
                        })};
}

std::vector<BareLoop> bare_xts(std::size_t block, vl::Bytes key) {
  gcry_check_version(nullptr);
  gcry_cipher_hd_t opened = nullptr;
  const gcry_error_t error = gcry_cipher_open(&opened, GCRY_CIPHER_AES256, GCRY_CIPHER_MODE_XTS, 0);
  const std::shared_ptr<gcry_cipher_handle> cipher(opened, gcry_cipher_close);
  if (error != 0 || gcry_cipher_setkey(opened, key.data(), key.size()) != 0) {
    fail("libgcrypt has no AES-256-XTS");
  }
  return {{"gcry_cipher_encrypt", [=](vl::Bytes from, vl::MutableBytes to) {
             // Each call adds one to the tweak.
             constexpr std::array<std::byte, 16> tweak{};
             gcry_cipher_setiv(cipher.get(), tweak.data(), tweak.size());
             for (std::size_t done = 0; done < from.size(); done += block) {
               gcry_cipher_encrypt(cipher.get(), &to[done], block, &from[done], block);
             }
           }}};
}

std::vector<BareLoop> bare_xts_then_dif(std::size_t block, vl::Bytes key, std::size_t size) {
  constexpr std::array names{"gcry_cipher_encrypt, then crc16_t10dif_copy",
                             "gcry_cipher_encrypt, then memcpy and crc16_t10dif"};
  const auto between = std::make_shared<Buffer>(size);
  const BareLoop encrypt = bare_xts(block, key).front();
  std::vector<BareLoop> loops;
  for (const BareLoop& sign : bare_dif(block)) {
    loops.push_back({names.at(loops.size()), [=](vl::Bytes from, vl::MutableBytes to) {
                       encrypt.run(from, between->bytes());
                       sign.run(between->bytes(), to);
                     }});
  }
  return loops;
}

}  // namespace cli
