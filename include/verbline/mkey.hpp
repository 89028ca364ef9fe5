#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <verbline/context.hpp>
#include <verbline/crypto.hpp>
#include <verbline/detail/handle.hpp>
#include <verbline/protection_domain.hpp>
#include <verbline/signature.hpp>
#include <verbline/work_request.hpp>

namespace verbline {

namespace detail {
class KeyedMkey;
}  // namespace detail

struct MkeyOptions {
  /// The most entries in its layout. It is rounded up to a multiple of 4, and is at most 64.
  std::uint32_t max_entries = 4;
  /// Whether it can be given a signature.
  bool signature = false;
  /// Whether it encrypts. If so, it moves no byte until it has been given `crypto`.
  bool crypto = false;
  /// Whether the peer's `send_with_invalidate` may invalidate it.
  bool remote_invalidate = false;
};
static_assert(std::is_trivially_copyable_v<MkeyOptions>);

/// What `WorkRequest::configure_mkey` changes. Whatever is left empty stays as it is. An empty one
/// disturbs no transfer, and only has signature errors recorded again.
struct MkeyConfig {
  /// Any of `local_write`, `remote_read`, `remote_write` and `remote_atomic`.
  std::optional<MemoryAccess> access{};

  /// The layout: one of these two. It covers the bytes in memory, with their fields, and lies in
  /// regions of the mkey's domain. Those need `local_write` if bytes are to land in them.
  std::span<const LocalBuffer> list{};
  std::span<const InterleavedEntry> interleaved{};
  /// How many rounds `interleaved` has.
  std::uint32_t repeat_count = 1;

  std::optional<Signature> signature{};
  /// Drops the signature that it has.
  bool reset_signature = false;
  std::optional<Crypto> crypto{};
};
static_assert(std::is_trivially_copyable_v<MkeyConfig>);

/// A key to scattered memory, which can add, check and remove signatures and encrypt on the way.
/// Use it on its worker's thread. It is unusable until a request has given it a layout.
///
/// Its addresses count from zero, in bytes as the wire has them. A transfer starts on a block and
/// on a data unit, and does not end inside a field. Once it is reconfigured, invalidated or
/// destroyed, a transfer that is under way fails.
class Mkey {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  Mkey() = default;
  explicit Mkey(ProtectionDomain& domain, const MkeyOptions& options = {});

  /// For `local_invalidate` and `send_with_invalidate`, which clear all of its configuration.
  [[nodiscard]] std::uint32_t key() const;

  /// A part of it, for any request or receive. The range is checked when that uses it.
  [[nodiscard]] LocalBuffer local(std::uint64_t offset, std::size_t length) const;

  /// What a peer needs to reach it. Throws `unsupported` if it is emulated on a card, which would
  /// serve the peer by itself; a grant works there.
  [[nodiscard]] RemoteAddress remote(std::uint64_t offset = 0) const;

  /// Its size on the wire, as of the requests that have been carried out. Zero without a layout.
  [[nodiscard]] std::uint64_t size() const;

  /// `native` if the card does the work, and otherwise `emulated`.
  [[nodiscard]] Support support() const;

  /// Takes the signature error that it has recorded, if any. After one, it records no other until
  /// it is configured again. A wrong field fails a grant's transfer, but no request of a queue
  /// pair, so ask before you trust the data of such a request.
  [[nodiscard]] std::optional<SignatureError> take_error();

 private:
  friend class Worker;

  detail::Handle<detail::KeyedMkey> mkey_;
};

}  // namespace verbline
