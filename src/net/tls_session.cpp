#include "net/tls_session.hpp"

#include <openssl/bio.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "util/codec.hpp"
#include "util/errors.hpp"
#include "util/os/fork_gate.hpp"
#include "util/os/stdio_guard.hpp"

// OpenSSL takes locks of its own while it sets a session up or frees it, and has no fork handlers.
// So those calls are made under a `NoFork`. Reading and writing records takes no lock.

namespace verbline::detail {
namespace {

constexpr NoFork::During in_openssl = NoFork::During::resource_change;

std::atomic<bool> has_openssl_ended = false;
constexpr const char* openssl_ended = "the program has shut OpenSSL down";

void check_openssl_runs() {
  if (has_openssl_ended) {
    throw Error(Errc::unsupported, openssl_ended);
  }
}

/// Takes the errors that OpenSSL has queued for this thread, and returns the reason of the first.
const char* take_reason() noexcept {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason was given";
}

/// An allocation is the only likely cause, unless the system's configuration forbids an algorithm.
Error setup_failure(std::string_view what) {
  return errno == ENOMEM
             ? system_error(fmt::format("setting {} up ({})", what, take_reason()), ENOMEM)
             : make_error(Errc::unsupported, "OpenSSL cannot set {} up: {}", what, take_reason());
}

void start_openssl() noexcept {
  // It reads its configuration file.
  const StdioGuard guard;
  // A static object of the application may own a worker, which outlives the handlers of `atexit`.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

const unsigned char* as_chars(Bytes bytes) noexcept {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

/// The first identity in the body of a `pre_shared_key` extension.
std::string first_identity(Bytes extension) {
  Decoder in(extension);
  in.bytes(sizeof(std::uint16_t));
  const std::size_t high = in.number<std::uint8_t>();
  const std::size_t low = in.number<std::uint8_t>();
  return std::string(text_of(in.bytes((high << 8U) | low)));
}

}  // namespace

void at_exit_with_openssl(void (*handler)()) noexcept {
  const NoFork no_fork(in_openssl);
  // After this, OpenSSL has installed its own handler, which runs later, or it never will.
  start_openssl();
  static_cast<void>(std::atexit(handler));
}

void before_openssl_ends([[maybe_unused]] void (*handler)()) noexcept {
  // From version 4 on, OpenSSL has no `atexit` handler.
#if OPENSSL_VERSION_MAJOR < 4
  OPENSSL_atexit(handler);
#endif
}

void stop_using_openssl() noexcept { has_openssl_ended = true; }

struct TlsSession::Callbacks {
  static TlsSession& of(const SSL* ssl) noexcept {
    return *static_cast<TlsSession*>(BIO_get_data(SSL_get_rbio(ssl)));
  }

  static int read(BIO* bio, char* to, std::size_t size, std::size_t* got) noexcept {
    Bytes& input = static_cast<TlsSession*>(BIO_get_data(bio))->input_;
    BIO_clear_retry_flags(bio);
    *got = std::min(size, input.size());
    if (*got == 0) {
      BIO_set_retry_read(bio);
      return 0;
    }
    std::memcpy(to, input.data(), *got);
    input = input.subspan(*got);
    return 1;
  }

  static int write(BIO* bio, const char* from, std::size_t size, std::size_t* written) noexcept {
    MutableBytes& output = static_cast<TlsSession*>(BIO_get_data(bio))->output_;
    BIO_clear_retry_flags(bio);
    if (size == 0 || size > output.size()) {
      return 0;
    }
    std::memcpy(output.data(), from, size);
    output = output.subspan(size);
    *written = size;
    return 1;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) noexcept {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  /// Suspends the server's handshake until it has been given the key that the client names.
  static int on_client_hello(SSL* ssl, int* alert, void* /*unused*/) noexcept {
    TlsSession& self = of(ssl);
    const unsigned char* body = nullptr;
    std::size_t size = 0;
    if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &body, &size) == 0) {
      self.failure_ = "it offers no pre-shared key";
      *alert = SSL_AD_HANDSHAKE_FAILURE;
      return SSL_CLIENT_HELLO_ERROR;
    }
    if (self.key_) {
      return SSL_CLIENT_HELLO_SUCCESS;
    }
    try {
      self.identity_ = first_identity(std::as_bytes(std::span(body, size)));
      return SSL_CLIENT_HELLO_RETRY;
    } catch (const std::bad_alloc&) {
      *alert = SSL_AD_INTERNAL_ERROR;
      return SSL_CLIENT_HELLO_ERROR;
    }
  }

  /// OpenSSL takes an external key in the form of a session to resume.
  static SSL_SESSION* session_of_key(SSL* ssl) noexcept {
    constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};
    const Digest& key = *of(ssl).key_;
    SSL_SESSION* session = SSL_SESSION_new();
    if (session != nullptr &&
        (SSL_SESSION_set1_master_key(session, as_chars(key), key.size()) == 0 ||
         SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256.data())) == 0 ||
         SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 0)) {
      SSL_SESSION_free(std::exchange(session, nullptr));
    }
    return session;
  }

  static int find_key(SSL* ssl, const unsigned char* identity, std::size_t size,
                      SSL_SESSION** session) noexcept {
    const bool is_known = text_of(std::as_bytes(std::span(identity, size))) == of(ssl).identity_;
    *session = is_known ? session_of_key(ssl) : nullptr;
    return 1;
  }

  static int use_key(SSL* ssl, const EVP_MD* /*hash*/, const unsigned char** identity,
                     std::size_t* size, SSL_SESSION** session) noexcept {
    *identity = as_chars(bytes_of(of(ssl).identity_));
    *size = of(ssl).identity_.size();
    *session = session_of_key(ssl);
    return *session != nullptr ? 1 : 0;
  }

  static SSL_CTX* make_context() {
    start_openssl();
    std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> owner(SSL_CTX_new(TLS_method()),
                                                            SSL_CTX_free);
    SSL_CTX* context = owner.get();
    if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 0 ||
        SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 0 ||
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 0 ||
        SSL_CTX_set1_groups_list(context, "X25519:P-256") == 0 ||
        SSL_CTX_set_max_send_fragment(context, tls_record_size) == 0 ||
        SSL_CTX_set_num_tickets(context, 0) == 0 || SSL_CTX_set_block_padding(context, 0) == 0) {
      throw setup_failure("TLS 1.3");
    }
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_client_hello_cb(context, on_client_hello, nullptr);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_psk_use_session_callback(context, use_key);
    return owner.release();
  }

  static BIO_METHOD* make_method() {
    BIO_METHOD* method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "verbline");
    if (method == nullptr) {
      throw setup_failure("a BIO");
    }
    BIO_meth_set_read_ex(method, read);
    BIO_meth_set_write_ex(method, write);
    BIO_meth_set_ctrl(method, control);
    return method;
  }

  static SSL* make_ssl(TlsSession& session) {
    check_openssl_runs();
    const NoFork no_fork(in_openssl);
    errno = 0;
    // These are made on first use, and never freed.
    static SSL_CTX* const context = make_context();
    static BIO_METHOD* const method = make_method();
    // Machines that were resumed from one snapshot have the same state in OpenSSL's generator. The
    // kernel reseeds its own.
    const auto seed = random_value<Digest>();
    RAND_seed(seed.data(), seed.size());
    SSL* ssl = SSL_new(context);
    BIO* bio = ssl != nullptr ? BIO_new(method) : nullptr;
    if (bio == nullptr) {
      SSL_free(ssl);
      throw setup_failure("a TLS session");
    }
    BIO_set_data(bio, &session);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    return ssl;
  }
};

TlsSession::TlsSession() : ssl_(Callbacks::make_ssl(*this)) { SSL_set_accept_state(ssl_); }

TlsSession::TlsSession(std::string identity, const Digest& key)
    : ssl_(Callbacks::make_ssl(*this)), identity_(std::move(identity)), key_(key) {
  // No certificate is trusted, so a server that shows one instead of the key is refused.
  SSL_set_verify(ssl_, SSL_VERIFY_PEER,
                 [](int /*is_valid*/, X509_STORE_CTX* /*chain*/) { return 0; });
  SSL_set_connect_state(ssl_);
}

TlsSession::~TlsSession() {
  if (!has_openssl_ended) {
    const NoFork no_fork(in_openssl);
    SSL_free(ssl_);
  }
}

TlsSession::Step TlsSession::handshake(Bytes& input, MutableBytes& output) {
  if (!is_usable()) {
    return Step::failed;
  }
  const NoFork no_fork(in_openssl);
  input_ = input;
  output_ = output;
  const int status = SSL_do_handshake(ssl_);
  input = std::exchange(input_, {});
  output = std::exchange(output_, {});
  const int outcome = SSL_get_error(ssl_, status);
  if (outcome == SSL_ERROR_WANT_READ) {
    return Step::needs_input;
  }
  if (outcome == SSL_ERROR_WANT_CLIENT_HELLO_CB) {
    return Step::needs_key;
  }
  if (outcome == SSL_ERROR_NONE && SSL_session_reused(ssl_) == 1) {
    return Step::done;
  }
  has_wrong_key_ = ERR_GET_REASON(ERR_peek_error()) == SSL_R_BINDER_DOES_NOT_VERIFY;
  note_failure();
  return Step::failed;
}

Digest TlsSession::export_secret(std::string_view label) const {
  check_openssl_runs();
  const NoFork no_fork(in_openssl);
  Digest secret{};
  if (SSL_export_keying_material(ssl_, reinterpret_cast<unsigned char*>(secret.data()),
                                 secret.size(), label.data(), label.size(), nullptr, 0, 0) != 1) {
    throw setup_failure("an exported key");
  }
  return secret;
}

std::size_t TlsSession::read(Bytes& input, MutableBytes plain) noexcept {
  if (!is_usable()) {
    return 0;
  }
  input_ = input;
  std::size_t got = 0;
  // Not `SSL_get_error`, which the errors of the application's own calls could mislead.
  if (SSL_read_ex(ssl_, plain.data(), plain.size(), &got) != 1 &&
      (!SSL_want_read(ssl_) || !input_.empty())) [[unlikely]] {
    note_failure();
  }
  input = std::exchange(input_, {});
  has_plaintext_ = got == plain.size() && SSL_pending(ssl_) != 0;
  is_between_records_ = got != 0 && !has_plaintext_;
  return got;
}

void TlsSession::trim() noexcept {
  // Before 3.0.14, OpenSSL would also free a record that it still needs.
  if (is_between_records_ && !has_openssl_ended) {
    SSL_free_buffers(ssl_);
  }
}

bool TlsSession::write(Bytes plain, MutableBytes& output) noexcept {
  if (!is_usable()) {
    return false;
  }
  output_ = output;
  records_ += 1 + (plain.size() / tls_record_size);
  if (records_ > records_per_key_) [[unlikely]] {
    records_ = 0;
    SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED);
  }
  std::size_t written = 0;
  if (SSL_write_ex(ssl_, plain.data(), plain.size(), &written) != 1) [[unlikely]] {
    note_failure();
  }
  output = std::exchange(output_, {});
  return !has_failed();
}

bool TlsSession::was_ended_by_peer() const noexcept {
  return (static_cast<unsigned>(SSL_get_shutdown(ssl_)) & unsigned{SSL_RECEIVED_SHUTDOWN}) != 0;
}

bool TlsSession::is_usable() noexcept {
  if (has_openssl_ended && !has_failed()) [[unlikely]] {
    failure_ = openssl_ended;
  }
  return !has_failed();
}

void TlsSession::note_failure() noexcept {
  const char* reason = take_reason();
  failure_ = failure_ != nullptr ? failure_ : reason;
}

Digest stretch_password(std::string_view password, std::string_view salt) {
  constexpr std::uint64_t cost = 32768;
  constexpr std::uint64_t block_size = 8;
  const NoFork no_fork(in_openssl);
  start_openssl();
  errno = 0;
  Digest key{};
  if (EVP_PBE_scrypt(password.data(), password.size(), as_chars(bytes_of(salt)), salt.size(), cost,
                     block_size, 1, 64 * mib, reinterpret_cast<unsigned char*>(key.data()),
                     key.size()) != 1) {
    throw setup_failure("scrypt");
  }
  return key;
}

}  // namespace verbline::detail
