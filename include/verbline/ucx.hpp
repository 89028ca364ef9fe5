#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>
#include <verbline/bytes.hpp>

/// \file
/// Options, addresses and keys for communicating with programs that use UCP. UCX is loaded by the
/// first call that needs it. UCX validates neither addresses nor keys, and may crash on bytes that
/// it did not produce, so take them only from peers that you trust.

namespace verbline {

struct UcxOptions {
  /// If true, the client begins its stream with the bytes 0, 1, 2 and 3, and the listener's side
  /// removes them, as async-ucx does. Both sides must use the same setting.
  bool greeting = false;
  /// Selects `UCP_ERR_HANDLING_MODE_PEER`, and should match the peer's setting. Without it UCX may
  /// use shared memory, but does not report the death of the peer.
  bool handle_peer_failure = true;
};
static_assert(std::is_trivially_copyable_v<UcxOptions>);

/// The bytes of `ucp_worker_get_address`. A plain value.
class UcxAddress {
 public:
  explicit UcxAddress(Bytes bytes) : bytes_(bytes.begin(), bytes.end()) {}

  [[nodiscard]] Bytes bytes() const noexcept { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

/// The bytes of `ucp_rkey_pack`, with the address range that the key covers. A plain value.
class UcxKey {
 public:
  UcxKey(Bytes packed, std::uint64_t address, std::uint64_t size)
      : packed_(packed.begin(), packed.end()), address_(address), size_(size) {}

  [[nodiscard]] Bytes packed() const noexcept { return packed_; }
  [[nodiscard]] std::uint64_t address() const noexcept { return address_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }

 private:
  std::vector<std::byte> packed_;
  std::uint64_t address_;
  std::uint64_t size_;
};

}  // namespace verbline
