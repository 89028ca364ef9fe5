#include "offload/xts_key.hpp"

#include <gcrypt.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "util/crypto.hpp"
#include "util/errors.hpp"
#include "util/units.hpp"

namespace verbline {
namespace detail {
namespace {

void run_one_unit(const std::shared_ptr<XtsKey>& key, bool encrypt, Tweak tweak, Bytes from,
                  MutableBytes to) {
  const char* operation = encrypt ? "encrypt" : "decrypt";
  if (key == nullptr) {
    throw empty_handle(operation, "key");
  }
  if (from.size() < 16 || from.size() > 16 * mib || to.size() != from.size()) {
    throw make_error(
        Errc::invalid_argument,
        "{}: the buffers have {} and {} bytes, and need one size of 16 bytes to 16 MiB", operation,
        from.size(), to.size());
  }
  if (from.data() != to.data() && overlap(from, to)) {
    throw make_error(Errc::invalid_argument, "{}: the buffers overlap in part", operation);
  }
  const XtsKey::Lease cipher(*key, tweak);
  if (key->is_wiped()) {
    throw make_error(Errc::invalid_argument, "{}: the key is the parent process's", operation);
  }
  if (!cipher) {
    throw system_error(operation, ENOMEM);
  }
  cipher.run(encrypt, {.size = from.size()}, from.data(), to.data());
}

}  // namespace

bool overlap(Bytes one, Bytes other) noexcept {
  const std::less<> before;
  return before(one.data(), other.data() + other.size()) &&
         before(other.data(), one.data() + one.size());
}

XtsKey::Lease::Lease(XtsKey& key, Tweak tweak) noexcept
    : key_(&key), cipher_(key.acquire_cipher()) {
  if (cipher_ != nullptr) {
    gcry_cipher_setiv(cipher_, &tweak, sizeof tweak);
  }
}

XtsKey::Lease::~Lease() {
  if (cipher_ != nullptr) {
    key_->release_cipher(cipher_);
  }
}

void XtsKey::Lease::run(bool encrypt, const DataUnits& units, const std::byte* from,
                        std::byte* to) const noexcept {
  // These functions fail only for a size that is out of range. Each call increments the tweak.
  const auto function = encrypt ? gcry_cipher_encrypt : gcry_cipher_decrypt;
  const auto [size, count, from_stride, to_stride] = units;
  for (std::size_t left = count; left > 0; --left, from += from_stride, to += to_stride) {
    function(cipher_, to, size, from, size);
  }
}

XtsKey::XtsKey(Bytes key, std::optional<KeyTag> tag) : tag_(tag), size_(key.size()) {
  if (size_ != 32 && size_ != 64) {
    throw make_error(Errc::invalid_argument,
                     "an encryption key has 32 or 64 bytes, a data key and a tweak key, not {}",
                     size_);
  }
  idle_.reserve(1);
  secret_ = Mapping::anonymous(page_size());
  ::madvise(secret_.data(), secret_.size(), MADV_DONTDUMP);
  ::madvise(secret_.data(), secret_.size(), MADV_WIPEONFORK);
  ::mlock(secret_.data(), secret_.size());
  std::ranges::copy(key, secret_.data());
  try {
    idle_.push_back(open_cipher());
  } catch (const Error&) {
    wipe();
    throw;
  }
}

gcry_cipher_handle* XtsKey::open_cipher() const {
  const char* version = start_gcrypt();
  gcry_cipher_hd_t cipher = nullptr;
  gcry_error_t error = gcry_cipher_open(
      &cipher, size_ == 32 ? GCRY_CIPHER_AES128 : GCRY_CIPHER_AES256, GCRY_CIPHER_MODE_XTS, 0);
  if (error == 0) {
    error = gcry_cipher_setkey(cipher, secret_.data(), size_);
  }
  if (error != 0) {
    gcry_cipher_close(cipher);
    throw make_error(Errc::unsupported, "libgcrypt {} refuses AES-XTS with this key: {}", version,
                     gcry_strerror(error));
  }
  return cipher;
}

gcry_cipher_handle* XtsKey::acquire_cipher() noexcept {
  if (generation_.forked()) {
    return nullptr;
  }
  const std::lock_guard lock(mutex_);
  if (wiped_) {
    return nullptr;
  }
  if (idle_.empty()) {
    try {
      idle_.reserve(leased_ + 1);
      idle_.push_back(open_cipher());
    } catch (const std::exception&) {
      return nullptr;
    }
  }
  ++leased_;
  gcry_cipher_handle* cipher = idle_.back();
  idle_.pop_back();
  return cipher;
}

void XtsKey::release_cipher(gcry_cipher_handle* cipher) noexcept {
  const std::lock_guard lock(mutex_);
  idle_.push_back(cipher);
  if (--leased_ == 0 && wiped_) {
    returned_.notify_all();
  }
}

bool XtsKey::is_wiped() const noexcept {
  if (generation_.forked()) {
    return true;
  }
  const std::lock_guard lock(mutex_);
  return wiped_;
}

bool XtsKey::with_copy(const void* owner, const std::function<std::unique_ptr<Copy>(Bytes)>& make,
                       const std::function<void(Copy&)>& use) {
  if (generation_.forked()) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  if (wiped_) {
    return false;
  }
  auto position = std::ranges::find(copies_, owner, &decltype(copies_)::value_type::first);
  if (position == copies_.end()) {
    position = copies_.emplace(position, owner, make({secret_.data(), size_}));
  }
  use(*position->second);
  return true;
}

void XtsKey::wipe() noexcept {
  // In a forked child, the threads that held the mutex or a lease do not exist, so do not wait.
  std::unique_lock lock(mutex_, std::defer_lock);
  if (!generation_.forked()) {
    lock.lock();
  } else if (!lock.try_lock()) {
    return;
  }
  if (std::exchange(wiped_, true)) {
    return;
  }
  returned_.wait(lock, [this] { return leased_ == 0 || generation_.forked(); });
  // Closing a cipher wipes its round keys.
  std::ranges::for_each(std::exchange(idle_, {}), gcry_cipher_close);
  copies_.clear();
  ::explicit_bzero(secret_.data(), size_);
  secret_ = Mapping();
}

}  // namespace detail

EncryptionKey::EncryptionKey(Bytes key, std::optional<KeyTag> tag)
    : state_(std::make_shared<detail::XtsKey>(key, tag)) {}

EncryptionKey& EncryptionKey::operator=(EncryptionKey&& other) noexcept {
  EncryptionKey old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

EncryptionKey::~EncryptionKey() {
  if (state_ != nullptr) {
    state_->wipe();
  }
}

void EncryptionKey::encrypt(Tweak tweak, Bytes from, MutableBytes to) const {
  detail::run_one_unit(state_, true, tweak, from, to);
}

void EncryptionKey::decrypt(Tweak tweak, Bytes from, MutableBytes to) const {
  detail::run_one_unit(state_, false, tweak, from, to);
}

}  // namespace verbline
