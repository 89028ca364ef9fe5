#include "util/crypto.hpp"

#include <gcrypt.h>
#include <sys/random.h>

#include <vector>

#include "util/errors.hpp"

namespace verbline::detail {
namespace {

Digest hash(unsigned flags, std::initializer_list<Bytes> first, std::initializer_list<Bytes> rest) {
  const char* version = start_gcrypt();
  std::vector<gcry_buffer_t> buffers;
  for (const auto& parts : {first, rest}) {
    for (const Bytes part : parts) {
      buffers.push_back(
          {.size = 0, .off = 0, .len = part.size(), .data = const_cast<std::byte*>(part.data())});
    }
  }
  Digest digest{};
  const gcry_error_t error = gcry_md_hash_buffers(GCRY_MD_SHA256, flags, digest.data(),
                                                  buffers.data(), static_cast<int>(buffers.size()));
  if (error != 0) {
    throw make_error(Errc::unsupported, "libgcrypt {} refuses SHA-256: {}", version,
                     gcry_strerror(error));
  }
  return digest;
}

}  // namespace

const char* start_gcrypt() noexcept {
  static const char* const version = gcry_check_version(nullptr);
  return version;
}

void fill_random(MutableBytes out) {
  while (!out.empty()) {
    const ssize_t got = ::getrandom(out.data(), out.size(), 0);
    if (got >= 0) {
      out = out.subspan(static_cast<std::size_t>(got));
    } else if (errno != EINTR) {
      throw system_error("getrandom");
    }
  }
}

Digest sha256(Bytes data) { return hash(0, {data}, {}); }

Digest hmac(Bytes key, std::initializer_list<Bytes> parts) {
  return hash(GCRY_MD_FLAG_HMAC, {key}, parts);
}

bool same_digest(const Digest& left, const Digest& right) noexcept {
  volatile unsigned difference = 0;
  for (std::size_t index = 0; index < left.size(); ++index) {
    difference = difference | std::to_integer<unsigned>(left[index] ^ right[index]);
  }
  return difference == 0;
}

}  // namespace verbline::detail
