#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>
#include <verbline/peer_id.hpp>

namespace verbline {

/// Why an operation failed. Failures of the operating system carry their `errno` instead.
enum class Errc : std::uint8_t {
  cancelled = 1,     ///< A stop token, a scope or a sibling operation cancelled the operation.
  timed_out,         ///< The deadline of `within`, of a call or of a lease passed.
  truncated,         ///< The message is longer than the buffer; see `Error::length`.
  access_denied,     ///< A key, secret, range or right was refused.
  revoked,           ///< The grant or lease is revoked, so no more notices can come.
  peer_lost,         ///< The peer died, aborted or cannot be reached any more.
  closed,            ///< The endpoint, listener or worker was closed, or the worker stopped.
  aborted,           ///< The other side cancelled this message part-way.
  rejected,          ///< The listener rejected the connection.
  unreachable,       ///< Nobody listens at the address, or the two sides share no transport.
  bad_descriptor,    ///< The text holds no intact descriptor.
  version_mismatch,  ///< This library cannot read the descriptor's or the peer's version.
  protocol_error,    ///< The peer violated the wire protocol.
  invalid_argument,  ///< An argument is wrong, or the call is not allowed in this state.
  unsupported,       ///< This build or this machine does not support the operation.
  queue_full,        ///< A queue pair's queue has no room for what was posted.
  memory_fault,      ///< The owner's memory is unmapped, protected, or past the end of its file.
  bad_signature,     ///< A block failed the signature check of a grant's mkey.
};

/// The category of `Errc`. `cancelled`, `timed_out`, `access_denied` and `invalid_argument` also
/// compare equal to their `std::errc` counterparts.
const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(Errc code) noexcept {
  return {static_cast<int>(code), error_category()};
}

/// The exception that every failure throws. `what()` is one line that names the operation, the peer
/// and the cause.
class Error : public std::system_error {
 public:
  Error(std::error_code code, const std::string& message, PeerId peer = PeerId::none,
        std::uint64_t length = 0);

  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

  /// The peer that the failure concerns, if any.
  [[nodiscard]] PeerId peer() const noexcept { return peer_; }

  /// For `truncated`, the real length of the message.
  [[nodiscard]] std::uint64_t length() const noexcept { return length_; }

 private:
  std::runtime_error message_;  // Unlike a string, it copies without throwing.
  PeerId peer_;
  std::uint64_t length_;
};

}  // namespace verbline

/// \cond
template <>
struct std::is_error_code_enum<verbline::Errc> : std::true_type {};
/// \endcond
