#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <verbline/bytes.hpp>
#include <verbline/detail/ref.hpp>

#include "util/crypto.hpp"
#include "util/units.hpp"

struct ssl_st;

namespace verbline::detail {

/// The header of a TLS record: its type, a version, and the size of its body.
inline constexpr std::size_t tls_header_size = 5;

/// The most plaintext that this side puts in a record. OpenSSL copies each record to and from one
/// buffer, and on AMD processors `memcpy` is 30 times slower if the two addresses lie nearly a
/// whole number of pages apart. With records of exactly 16 KiB, that would hit every record of a
/// transfer.
inline constexpr std::size_t tls_record_size = (16 * kib) - 64;

/// Calls `handler` at exit, while a handshake is still possible.
void at_exit_with_openssl(void (*handler)()) noexcept;

/// Calls `handler` before OpenSSL frees its state. That happens only if the application has started
/// OpenSSL with its `atexit` handler, or calls `OPENSSL_cleanup`.
void before_openssl_ends(void (*handler)()) noexcept;

/// For that handler: from now on, every session fails instead of calling OpenSSL. No other thread
/// may be using a session.
void stop_using_openssl() noexcept;

/// One end of a TLS 1.3 connection with an external pre-shared key and an ephemeral key exchange.
/// It does no I/O. Its functions take ciphertext from the front of `input`, write ciphertext to the
/// front of `output`, and shorten those spans by what they have used.
class TlsSession : NonMovable {
 public:
  enum class Step : std::uint8_t {
    needs_input,
    needs_key,  ///< The server has read the client's `identity`, and waits for `set_key`.
    done,
    failed,
  };

  /// RFC 8446 allows an AES-GCM key about three times as many full records.
  static constexpr std::uint64_t default_records_per_key = std::uint64_t{1} << 23U;

  /// Makes a server.
  TlsSession();
  /// Makes a client. `identity` names the key, and is sent in the clear.
  TlsSession(std::string identity, const Digest& key);
  ~TlsSession();

  /// Advances the handshake. After a failure, `output` may hold an alert for the peer.
  Step handshake(Bytes& input, MutableBytes& output);

  [[nodiscard]] const std::string& identity() const noexcept { return identity_; }
  void set_key(const Digest& key) noexcept { key_ = key; }

  /// A value that only the two ends of this connection know (RFC 8446, section 7.5).
  [[nodiscard]] Digest export_secret(std::string_view label) const;

  /// Decrypts into `plain`, and returns the number of bytes, all of which are authenticated. Zero
  /// means that `input` is used up, or else that the session `has_failed`.
  std::size_t read(Bytes& input, MutableBytes plain) noexcept;

  /// Whether `read` has more bytes of a record that it has decrypted already.
  [[nodiscard]] bool has_plaintext() const noexcept { return has_plaintext_; }

  /// Encrypts `plain`, in as few records as possible. Returns false if the session has failed,
  /// which it also does if `output` is too short.
  bool write(Bytes plain, MutableBytes& output) noexcept;

  /// Frees the buffers that OpenSSL keeps for one record in each direction, until they are needed.
  void trim() noexcept;

  /// How many records are written before the key is replaced.
  void set_records_per_key(std::uint64_t count) noexcept { records_per_key_ = count; }

  [[nodiscard]] bool has_failed() const noexcept { return failure_ != nullptr; }
  /// OpenSSL's reason for the failure.
  [[nodiscard]] const char* failure() const noexcept { return failure_; }
  /// Whether the failure is that the peer has ended the session with an alert.
  [[nodiscard]] bool was_ended_by_peer() const noexcept;
  /// Whether the failure is that the client has a different key of the same identity.
  [[nodiscard]] bool has_wrong_key() const noexcept { return has_wrong_key_; }

 private:
  struct Callbacks;

  void note_failure() noexcept;
  /// False if the session has failed, which it does here after `stop_using_openssl`.
  bool is_usable() noexcept;

  ssl_st* ssl_;
  std::string identity_;
  std::optional<Digest> key_;
  /// The spans of the call in progress.
  Bytes input_;
  MutableBytes output_;
  std::uint64_t records_ = 0;
  std::uint64_t records_per_key_ = default_records_per_key;
  const char* failure_ = nullptr;
  bool has_wrong_key_ = false;
  bool has_plaintext_ = false;
  bool is_between_records_ = false;
};

/// Makes a key of a password with scrypt, which takes 32 MiB and about a tenth of a second.
Digest stretch_password(std::string_view password, std::string_view salt);

}  // namespace verbline::detail
