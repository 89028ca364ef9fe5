#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <verbline/dc.hpp>
#include <verbline/queue_pair.hpp>

#include "memory/mkey_state.hpp"
#include "qp/device.hpp"

namespace verbline::detail {

class RecvQueue;

/// What makes a queue pair one half of DC.
struct DcRole {
  /// Set for a target.
  std::optional<std::uint64_t> key{};
  /// For an initiator.
  std::optional<DcStreams> streams{};
  std::uint32_t max_connections = 0;
};

/// What a queue pair is made with. Any may be empty.
struct QpResources {
  Ref<Cq> send_completions;
  Ref<Cq> receive_completions;
  Ref<RecvQueue> shared_receives;
  std::optional<DcRole> dc;
};

/// What stands behind a `MemoryRegion`. Its bytes and keys never change, and need no worker lock.
class KeyedRegion : public Counted {
 public:
  [[nodiscard]] virtual Loop& loop() const noexcept = 0;
  [[nodiscard]] virtual bool has_windows() = 0;

  MutableBytes bytes;
  std::uint32_t local_key = 0;
  std::uint32_t remote_key = 0;
};

/// What stands behind a `MemoryWindow`.
class KeyedWindow : public Counted {
 public:
  [[nodiscard]] virtual Loop& loop() const noexcept = 0;

  /// Its low 8 bits mean nothing.
  [[nodiscard]] virtual std::uint32_t key() = 0;
  [[nodiscard]] virtual bool is_bound() = 0;
};

/// What gives an `Mkey` its key on a device. The two members never change, and need no worker lock.
class KeyedMkey : public Counted {
 public:
  [[nodiscard]] virtual Device& device() const noexcept = 0;
  [[nodiscard]] virtual Support support() const noexcept { return Support::emulated; }

  /// Throws `unsupported` if no peer's queue pair can reach it.
  virtual void check_remote() const {}

  /// The signature error that a card holds for it.
  virtual std::optional<SignatureError> take_device_error() { return std::nullopt; }

  std::shared_ptr<MkeyState> state;
  std::uint32_t key = 0;
};

/// What stands behind a `ProtectionDomain`. Its arguments have been checked, and are of its device.
class Domain : public Counted {
 public:
  [[nodiscard]] virtual Device& device() const noexcept = 0;

  /// `right` is set if the memory is a `Region`'s, which any thread may destroy.
  virtual Ref<KeyedRegion> make_region(MutableBytes bytes, MemoryAccess access,
                                       std::shared_ptr<AccessRight> right) = 0;
  virtual Ref<KeyedWindow> make_window() = 0;
  virtual Ref<KeyedMkey> make_mkey(const MkeyOptions& options) = 0;
  virtual Ref<RecvQueue> make_srq(std::size_t capacity) = 0;

  /// The pointers in `options` are not used.
  virtual Ref<Qp> make_qp(const QueuePairOptions& options, const QpResources& resources) = 0;
};

}  // namespace verbline::detail
