#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>
#include <verbline/task.hpp>

#include "descriptor/descriptor_data.hpp"
#include "ib/port.hpp"
#include "memory/region_index.hpp"
#include "qp/qp.hpp"
#include "transport/link.hpp"

// All that the rest of the library sees of this back end. It shows no header of rdma-core, so that
// absent.cpp can stand in for the rest of the folder.

namespace verbline::detail::verbs {

/// A longer message is registered, and read by its receiver.
inline constexpr std::size_t eager_limit = 64 * kib;

/// Frames travel in buffers of this size. A shorter transfer of unregistered memory takes one too.
inline constexpr std::size_t segment_size = whole_frame_limit + cache_line;

/// Behind `VerbsCounters`. A handshake counts on the progress thread's thread, without the worker
/// lock.
struct Counters {
  using Count = std::atomic<std::uint64_t>;

  static void add(Count& count, std::uint64_t more = 1) noexcept {
    count.fetch_add(more, std::memory_order_relaxed);
  }

  Count doorbells;
  Count requests;
  Count inline_requests;
  Count receive_doorbells;
  Count send_completions;
  Count receive_completions;
  Count copied_bytes;
  Count registrations;
};

// Queue pairs

inline PortAddress port_of(const QueuePairParameters& pair) noexcept {
  return {.gid = pair.gid, .lid = pair.lid, .mtu = pair.mtu, .read_depth = pair.read_depth};
}

inline QueuePairParameters pair_at(const PortAddress& port, std::uint32_t number,
                                   std::uint32_t psn) noexcept {
  return {.gid = port.gid,
          .lid = port.lid,
          .mtu = port.mtu,
          .number = number,
          .psn = psn,
          .read_depth = port.read_depth};
}

using PrivateData = std::vector<std::byte>;

/// As in `RdmaCmOptions`.
struct CmCall {
  PrivateData data;
  PrivateData* rejection = nullptr;
  std::chrono::milliseconds resolve_timeout{};
};

/// A peer that has called through rdma_cm. Destroying it unanswered rejects it.
class CmRequest : NonMovable {
 public:
  virtual ~CmRequest() = default;
  virtual void reject(Bytes data) = 0;

  IpAddress remote_address;
  PrivateData private_data;
};

class CmListener : public Counted {
 public:
  [[nodiscard]] virtual IpAddress address() const = 0;

  /// The task holds a share in the listener.
  virtual Task<std::unique_ptr<CmRequest>> next() = 0;
};

/// A queue pair on a card.
class HwQpBase : public Qp {
 public:
  // These two need the worker lock.
  [[nodiscard]] virtual QueuePairParameters parameters() const = 0;
  virtual void connect(const QueuePairParameters& peer) = 0;

  // These go through rdma_cm. Their tasks hold a share in the queue pair.
  virtual Task<PrivateData> call(IpAddress listener, CmCall how) = 0;
  virtual Task<> answer(std::unique_ptr<CmRequest> request, PrivateData data) = 0;

 protected:
  using Qp::Qp;
};

/// A device whose queue pairs are `HwQpBase`s. It opens the card when it first needs it.
class HwDevice : public Device {
 public:
  using Device::Device;

  virtual Ref<CmListener> listen(const IpAddress& address) = 0;
};

// Endpoints

/// A link that a handshake is setting up. It needs no worker lock.
class PendingLink : NonMovable {
 public:
  virtual ~PendingLink() = default;

  /// What the peer's `connect` takes.
  [[nodiscard]] virtual std::vector<std::byte> offer() const = 0;
  virtual void connect(Bytes offer) = 0;

  /// Fails unless a packet gets to the peer, which has connected too, and back.
  virtual Task<> probe_path() = 0;

  /// The link keeps the handshake's socket, to hear at once of the peer's end.
  virtual std::unique_ptr<Link> finish(Fd socket) = 0;
};

/// What the links of one worker share. It opens the card when it first needs it.
class LinkFactory : NonMovable {
 public:
  virtual ~LinkFactory() = default;

  /// Any thread may call this.
  virtual std::unique_ptr<PendingLink> prepare() = 0;

  /// Under the worker lock, once the links are gone: gives their last frames a moment to arrive.
  virtual void close() noexcept = 0;
};

struct LinkSettings {
  Port port;
  std::shared_ptr<Counters> counters;
  std::shared_ptr<RegionIndex> regions;
  std::chrono::milliseconds keep_alive{};
  /// Whether links offer `Dma`.
  bool direct = true;
};

/// Throws only as `choose` does.
DeviceList query_devices(const PortConfig& config);

Ref<HwDevice> make_hw_device(Loop& loop, const Port& port, std::shared_ptr<Counters> counters);
std::shared_ptr<LinkFactory> make_link_factory(LinkSettings settings);

}  // namespace verbline::detail::verbs
