#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "qp/fixture.hpp"

namespace verbline::test {

inline constexpr MemoryAccess mkey_rights = remote_rights | MemoryAccess::local_write;
inline constexpr MkeyOptions signing{.signature = true};
inline constexpr MkeyOptions encrypting{.crypto = true};
inline constexpr SignatureDomain dif{.app_tag = 0x1234, .ref_tag = 100, .ref_remap = true};

/// The part that an mkey of the requester plays in a transfer.
enum class Role : std::uint8_t {
  send_source,
  write_source,
  read_by_peer,
  receive_buffer,
  read_buffer,
  written_by_peer,
};

std::ostream& operator<<(std::ostream& out, Role role);

/// Both queue pairs have `offloads`.
class OffloadTest : public Conformance {
 protected:
  static constexpr QueuePairOptions offloading{.offloads = true};

  OffloadTest() { renew(offloading, offloading); }

  Outcome configure(const Mkey& mkey, const MkeyConfig& config);

  /// An mkey of the requester over `memory`, with all rights and the rest of `config`.
  Mkey mapped(LocalBuffer memory, MkeyConfig config = {});

  /// Whether a peer's requests cannot name it. If so, asking for its address must say that.
  static bool lacks_remote_key(const Mkey& mkey);

  /// The roles in which bytes can leave the mkey, or enter it.
  static std::span<const Role> roles(const Mkey& mkey, bool outward);

  /// Moves `wire.size()` bytes between the mkey and `wire`, which the responder has meanwhile. It
  /// gives how the request ended, or the receive if that is the mkey's.
  Outcome transfer(Role role, const Mkey& mkey, std::uint64_t offset, MutableBytes wire);

  /// The status with which `transfer` is refused: `local` unless the mkey is a remote key.
  static Status refusal(Role role, Status local = Status::local_protection_error);

  /// The bytes that a write from the mkey gives. It throws if that fails.
  Buffer wire_of(const Mkey& mkey);
};

}  // namespace verbline::test
