#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <verbline/task.hpp>

#include "util/crypto.hpp"

// The pre-shared keys of TLS, and the identities that name them.

namespace verbline::detail {

/// The version of the handshake, the frames, and the layout of each transport's shared memory or
/// buffers. Both sides must have the same version.
inline constexpr std::uint16_t wire_version = 9;

Error version_mismatch(std::uint16_t peers);

/// Whose secret a client claims to know.
/// `device` is the shared key of `verbline run`, or no secret at all on a Unix socket.
enum class Credential : std::uint8_t {
  listener,
  worker,
  grant,
  queue_pair,
  raw_queue_pair,
  device
};

/// What a client connects to. It is sent in the clear, and holds no secret.
struct Identity {
  /// Throws `version_mismatch` for an identity of another wire version, and `protocol_error` for
  /// any other text that `to_string` cannot have made.
  static Identity parse(std::string_view text);

  bool operator==(const Identity&) const = default;

  Credential credential = Credential::listener;
  /// The worker, and the grant or queue pair, that the client's descriptor names.
  std::uint64_t worker_id = 0;
  std::uint64_t object_id = 0;
};

std::string to_string(const Identity& identity);

/// The pre-shared key for a descriptor's secret.
inline Digest psk_of(const Secret& secret) { return sha256(secret); }

/// The pre-shared key for a listener's key, which may be a weak password. The first call for a key
/// that is not empty blocks for about a tenth of a second.
Digest listener_psk_now(std::string_view key);

/// Like `listener_psk_now`, but it does not block the loop.
Task<Digest> listener_psk(std::string key);

}  // namespace verbline::detail
