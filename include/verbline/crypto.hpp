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
/// AES-XTS, as in IEEE 1619. It keeps data confidential, but does not detect changes to it.

namespace verbline {

namespace detail {
class XtsKey;
}  // namespace detail

/// A label that guards against the use of a wrong key. It is not secret.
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
/// Destroying the key wipes every copy that the library has made. From then on, transfers fail
/// through any mkey or `Transform` that was configured with the key. They also fail in a forked
/// child, which must create its own keys.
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

  /// Encrypt or decrypt one data unit of 16 bytes to 16 MiB. `to` has the size of `from`, and is
  /// either the same memory or does not overlap it. `to` holds secret intermediate values during
  /// the call.
  void encrypt(Tweak tweak, Bytes from, MutableBytes to) const;
  void decrypt(Tweak tweak, Bytes from, MutableBytes to) const;

 private:
  friend detail::Internals;

  [[nodiscard]] const std::shared_ptr<detail::XtsKey>& internals() const noexcept { return state_; }

  std::shared_ptr<detail::XtsKey> state_;
};

/// Whether the signature step comes before or after the crypto step, from memory to the wire. From
/// the wire to memory, the two steps are undone in reverse order.
enum class SignatureOrder : std::uint8_t { before_crypto, after_crypto };

/// How an mkey or a `Transform` encrypts.
struct Crypto {
  /// The key must not be moved or destroyed until the `Transform` is constructed, or the work
  /// request has been posted or has started.
  const EncryptionKey* key = nullptr;
  /// True if the ciphertext is on the wire, and false if it is in memory.
  bool encrypt_on_tx = true;
  SignatureOrder order = SignatureOrder::before_crypto;
  /// One of `block_sizes`, in bytes. It includes any signature fields that are encrypted.
  std::uint32_t data_unit_size = 512;
  /// The tweak of data unit n is `initial_tweak + n`, where n counts from the start of the mkey.
  Tweak initial_tweak{};
  /// If the key has a tag that differs from this tag, transfers fail.
  std::optional<KeyTag> key_tag{};
};
static_assert(std::is_trivially_copyable_v<Crypto>);

}  // namespace verbline
