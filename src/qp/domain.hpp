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

/// The attributes that make a QP a DC initiator or a DC target.
struct DcRole {
  /// The DC access key. It is set for a target, and only for a target.
  std::optional<std::uint64_t> key{};
  /// For an initiator.
  std::optional<DcStreams> streams{};
  std::uint32_t max_connections = 0;
  /// Whether the receives that a target has consumed give completions even if it is destroyed. A
  /// program cannot stop a target first, so it would otherwise lose the last messages.
  bool keeps_completions = false;
};

/// The CQs, the SRQ and the DC role with which a QP is created. Each member may be empty.
struct QpResources {
  Ref<Cq> send_completions;
  Ref<Cq> receive_completions;
  Ref<RecvQueue> shared_receives;
  std::optional<DcRole> dc;
};

/// The implementation of a `MemoryRegion` (an MR). The data members never change, so reading them
/// needs no worker lock.
class KeyedRegion : public Counted {
 public:
  [[nodiscard]] virtual Loop& loop() const noexcept = 0;
  [[nodiscard]] virtual bool has_windows() = 0;

  MutableBytes bytes;
  std::uint32_t local_key = 0;
  std::uint32_t remote_key = 0;
};

/// The implementation of a `MemoryWindow`.
class KeyedWindow : public Counted {
 public:
  [[nodiscard]] virtual Loop& loop() const noexcept = 0;

  /// The window's rkey. Only the high 24 bits are meaningful, since each bind chooses the low 8
  /// bits.
  [[nodiscard]] virtual std::uint32_t key() = 0;
  [[nodiscard]] virtual bool is_bound() = 0;
};

/// The device-specific part of an `Mkey`. The data members never change, so reading them needs no
/// worker lock.
class KeyedMkey : public Counted {
 public:
  [[nodiscard]] virtual Device& device() const noexcept = 0;
  [[nodiscard]] virtual Support support() const noexcept { return Support::emulated; }

  /// Throws `unsupported` if a peer's QP cannot access the mkey.
  virtual void check_remote() const {}

  /// Moves the signature error that the hardware has recorded for the mkey to `state`.
  virtual void collect_device_error() {}

  std::shared_ptr<MkeyState> state;
  std::uint32_t key = 0;
};

/// The implementation of a `ProtectionDomain` (a PD). The caller has validated all arguments, and
/// has checked that they belong to the same device.
class Domain : public Counted {
 public:
  [[nodiscard]] virtual Device& device() const noexcept = 0;

  /// `right` is set if the memory belongs to a `Region`, which any thread may destroy.
  virtual Ref<KeyedRegion> make_region(MutableBytes bytes, MemoryAccess access,
                                       std::shared_ptr<AccessRight> right) = 0;
  virtual Ref<KeyedWindow> make_window() = 0;
  virtual Ref<KeyedMkey> make_mkey(const MkeyOptions& options) = 0;
  virtual Ref<RecvQueue> make_srq(std::size_t capacity) = 0;

  /// The queues come from `resources`. The pointers in `options` are ignored.
  virtual Ref<Qp> make_qp(const QueuePairOptions& options, const QpResources& resources) = 0;
};

}  // namespace verbline::detail
