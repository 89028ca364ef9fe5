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

/// Data units that follow one another, each of 16 bytes to 16 MiB. A stride is the distance from
/// the start of one to that of the next.
struct DataUnits {
  std::size_t size = 0;
  std::size_t count = 1;
  std::size_t from_stride = 0;
  std::size_t to_stride = 0;
};

/// What stands behind an `EncryptionKey`. Any thread may use it.
class XtsKey : NonMovable {
 public:
  /// A cipher for one thread. It holds `wipe` off, so never keep one while waiting for anything.
  class Lease : NonMovable {
   public:
    /// `tweak` is that of the first data unit.
    Lease(XtsKey& key, Tweak tweak) noexcept;
    ~Lease();

    /// False if the key has been wiped, or there is no memory for a cipher.
    explicit operator bool() const noexcept { return cipher_ != nullptr; }

    /// Works on the next data units.
    void run(bool encrypt, const DataUnits& units, const std::byte* from,
             std::byte* to) const noexcept;

   private:
    XtsKey* key_;
    gcry_cipher_handle* cipher_;
  };

  /// A card's own copy of the key. Destroying it destroys that.
  class Copy : NonMovable {
   public:
    virtual ~Copy() = default;
  };

  XtsKey(Bytes key, std::optional<KeyTag> tag);
  ~XtsKey() { wipe(); }

  [[nodiscard]] const std::optional<KeyTag>& tag() const noexcept { return tag_; }
  [[nodiscard]] bool is_wiped() const noexcept;

  /// Calls `use` with the copy that belongs to `owner`, which `make` makes of the key's bytes the
  /// first time. Returns false instead if the key has been wiped.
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
  /// A page of its own, until it is wiped.
  Mapping secret_;
  bool wiped_ = false;
  std::size_t leased_ = 0;
  std::vector<gcry_cipher_handle*> idle_;
  std::vector<std::pair<const void*, std::unique_ptr<Copy>>> copies_;
};

/// Whether two buffers share a byte.
bool overlap(Bytes one, Bytes other) noexcept;

}  // namespace verbline::detail
