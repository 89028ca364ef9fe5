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
  /// The maximum number of entries in the layout. It is rounded up to a multiple of 4, and is at
  /// most 64.
  std::uint32_t max_entries = 4;
  /// Whether the mkey can be configured with a signature.
  bool signature = false;
  /// Whether the mkey encrypts. If so, it transfers nothing until `MkeyConfig::crypto` is set.
  bool crypto = false;
  /// Whether the peer's `send_with_invalidate` may invalidate the mkey.
  bool remote_invalidate = false;
};
static_assert(std::is_trivially_copyable_v<MkeyOptions>);

/// The changes that `WorkRequest::configure_mkey` makes. An empty field leaves that setting
/// unchanged. A configuration with only empty fields disturbs no transfer; it only makes the mkey
/// record signature errors again.
struct MkeyConfig {
  /// Any of `local_write`, `remote_read`, `remote_write` and `remote_atomic`.
  std::optional<MemoryAccess> access{};

  /// The layout: set `list` or `interleaved`, not both. The layout covers the bytes in memory,
  /// including their signature fields, and must lie in regions of the mkey's protection domain.
  /// Those regions need `local_write` if they are to be written through the mkey.
  std::span<const LocalBuffer> list{};
  std::span<const InterleavedEntry> interleaved{};
  /// How many rounds `interleaved` has.
  std::uint32_t repeat_count = 1;

  std::optional<Signature> signature{};
  /// Removes the mkey's current signature.
  bool reset_signature = false;
  std::optional<Crypto> crypto{};
};
static_assert(std::is_trivially_copyable_v<MkeyConfig>);

/// A memory key for scattered memory, like an mlx5 indirect mkey. It can add, check and remove
/// signatures, and encrypt, during a transfer. Use it on its worker's thread. It is unusable until
/// a work request has given it a layout.
///
/// Addresses in an mkey start at zero, and count the bytes as they are on the wire. A transfer must
/// start at the boundary of a block and of a data unit, and must not end inside a signature field.
/// Reconfiguring, invalidating or destroying the mkey fails any transfer that is in progress.
class Mkey {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  Mkey() = default;
  explicit Mkey(ProtectionDomain& domain, const MkeyOptions& options = {});

  /// The key for `local_invalidate` and `send_with_invalidate`, which clear the mkey's whole
  /// configuration.
  [[nodiscard]] std::uint32_t key() const;

  /// A range of the mkey, for any send or receive request. The range is checked when the request
  /// uses it.
  [[nodiscard]] LocalBuffer local(std::uint64_t offset, std::size_t length) const;

  /// The address and rkey with which a peer reaches the mkey. Throws `unsupported` if the mkey is
  /// emulated on an RDMA device, because the device would serve the peer without the emulation. Use
  /// `Worker::grant` in that case.
  [[nodiscard]] RemoteAddress remote(std::uint64_t offset = 0) const;

  /// The mkey's size on the wire, after the requests that have run so far. Zero without a layout.
  [[nodiscard]] std::uint64_t size() const;

  /// `native` if the RDMA device implements the mkey, and otherwise `emulated`.
  [[nodiscard]] Support support() const;

  /// Takes the recorded signature error, if any. After one error, the mkey records no other until
  /// it is configured again. A wrong signature field fails a transfer through a grant, but does not
  /// fail a queue pair's request, so call this before you trust the data of such a request.
  [[nodiscard]] std::optional<SignatureError> take_error();

 private:
  friend class Worker;

  detail::Handle<detail::KeyedMkey> mkey_;
};

}  // namespace verbline
