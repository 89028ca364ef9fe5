#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <verbline/bytes.hpp>
#include <verbline/detail/internals.hpp>

/// \file
/// AES-XTS, as in IEEE 1619. It hides data, and does not show whether that was altered.

namespace verbline {

namespace detail {
class XtsKey;
}  // namespace detail

/// Guards against the use of a wrong key. It is no secret.
using KeyTag = std::array<std::byte, 8>;

/// The 128-bit number of a data unit.
struct Tweak {
  constexpr Tweak operator+(std::uint64_t units) const noexcept {
    return {.low = low + units, .high = high + (low + units < low ? 1 : 0)};
  }

  std::uint64_t low = 0;
  std::uint64_t high = 0;
};

/// A key for AES-XTS, which any thread may use. It is kept out of core dumps and, where
/// `RLIMIT_MEMLOCK` allows, out of swap.
///
/// Destroying it wipes every copy that the library has made. From then on, transfers through an
/// mkey or a `Transform` that was configured with it fail. So they do in a forked child, which
/// makes its own.
class EncryptionKey {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  EncryptionKey() = default;

  /// `key` is the data key and then the tweak key: 32 or 64 bytes in all. It is copied, and wiping
  /// the original is up to you.
  explicit EncryptionKey(Bytes key, std::optional<KeyTag> tag = std::nullopt);

  EncryptionKey(EncryptionKey&&) noexcept = default;
  EncryptionKey& operator=(EncryptionKey&& other) noexcept;
  EncryptionKey(const EncryptionKey&) = delete;
  EncryptionKey& operator=(const EncryptionKey&) = delete;
  ~EncryptionKey();

  /// These work on one data unit of 16 bytes to 16 MiB. `to` has the size of `from`, and is either
  /// the same memory or apart from it. It holds secrets while the cipher works in it.
  void encrypt(Tweak tweak, Bytes from, MutableBytes to) const;
  void decrypt(Tweak tweak, Bytes from, MutableBytes to) const;

 private:
  friend detail::Internals;

  [[nodiscard]] const std::shared_ptr<detail::XtsKey>& internals() const noexcept { return state_; }

  std::shared_ptr<detail::XtsKey> state_;
};

/// When the signature is dealt with, on the way from memory to the wire. The way back undoes the
/// two steps in reverse.
enum class SignatureOrder : std::uint8_t { before_crypto, after_crypto };

/// How an mkey or a `Transform` encrypts.
struct Crypto {
  /// It must stay where it is until the `Transform` is made, or the request has been posted or has
  /// started.
  const EncryptionKey* key = nullptr;
  /// True if the wire has the ciphertext, and false if memory has.
  bool encrypt_on_tx = true;
  SignatureOrder order = SignatureOrder::before_crypto;
  /// One of `block_sizes`, in bytes as the cipher sees them: with any fields that it encrypts.
  std::uint32_t data_unit_size = 512;
  /// Unit n has `initial_tweak + n`, counted from the start of the mkey.
  Tweak initial_tweak{};
  /// If the key has a tag and this is another, transfers fail.
  std::optional<KeyTag> key_tag{};
};
static_assert(std::is_trivially_copyable_v<Crypto>);

}  // namespace verbline
