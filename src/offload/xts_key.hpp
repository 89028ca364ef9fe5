#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>
#include <verbline/crypto.hpp>
#include <verbline/detail/ref.hpp>

#include "util/os/mapping.hpp"
#include "util/os/process.hpp"

struct gcry_cipher_handle;

namespace verbline::detail {

/// A sequence of data units, each of 16 bytes to 16 MiB. A stride is the distance between the
/// starts of two consecutive units.
struct DataUnits {
  std::size_t size = 0;
  std::size_t count = 1;
  std::size_t from_stride = 0;
  std::size_t to_stride = 0;
};

/// The state of an `EncryptionKey`: the secret, and a pool of libgcrypt ciphers. Safe to use from
/// any thread.
class XtsKey : NonMovable {
 public:
  /// Exclusive use of one cipher. `wipe` waits for all leases, so never block while holding a
  /// lease.
  class Lease : NonMovable {
   public:
    /// `tweak` is the tweak of the first data unit.
    Lease(XtsKey& key, Tweak tweak) noexcept;
    ~Lease();

    /// False if the key has been wiped, or there is no memory for a cipher.
    explicit operator bool() const noexcept { return cipher_ != nullptr; }

    /// Encrypts or decrypts the next data units.
    void run(bool encrypt, const DataUnits& units, const std::byte* from,
             std::byte* to) const noexcept;

   private:
    XtsKey* key_;
    gcry_cipher_handle* cipher_;
  };

  /// A copy of the key that a card holds (a DEK). The destructor removes the key from the card.
  class Copy : NonMovable {
   public:
    virtual ~Copy() = default;
  };

  XtsKey(Bytes key, std::optional<KeyTag> tag);
  ~XtsKey() { wipe(); }

  [[nodiscard]] const std::optional<KeyTag>& tag() const noexcept { return tag_; }
  [[nodiscard]] bool is_wiped() const noexcept;

  /// Calls `use` with the copy that belongs to `owner`. The first call for an owner creates the
  /// copy by passing the key's bytes to `make`. Returns false, and calls nothing, if the key has
  /// been wiped.
  bool with_copy(const void* owner, const std::function<std::unique_ptr<Copy>(Bytes)>& make,
                 const std::function<void(Copy&)>& use);

  void wipe() noexcept;

 private:
  gcry_cipher_handle* open_cipher() const;
  gcry_cipher_handle* acquire_cipher() noexcept;
  void release_cipher(gcry_cipher_handle* cipher) noexcept;

  std::optional<KeyTag> tag_;
  std::size_t size_;
  ForkGeneration generation_;
  mutable std::mutex mutex_;
  std::condition_variable returned_;
  /// The key's bytes, in a separate page until the key is wiped.
  Mapping secret_;
  bool wiped_ = false;
  std::size_t leased_ = 0;
  std::vector<gcry_cipher_handle*> idle_;
  std::vector<std::pair<const void*, std::unique_ptr<Copy>>> copies_;
};

/// Whether two buffers share a byte.
bool overlap(Bytes one, Bytes other) noexcept;

}  // namespace verbline::detail
