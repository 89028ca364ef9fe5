#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>
#include <verbline/queue_pair.hpp>

#include "connect/client_handshake.hpp"
#include "qp/soft/soft_rc_qp.hpp"
#include "worker/worker_core.hpp"

namespace verbline::detail {

/// Produces the addresses of a queue pair (its descriptor, or its raw parameters), and connects the
/// queue pair to a peer's address. It handles both hardware and software queue pairs.
class QpConnector {
 public:
  /// If `qp` is a DC target, only `describe` may be called.
  QpConnector(Ref<WorkerCore> worker, Ref<Qp> qp) noexcept
      : worker_(std::move(worker)), qp_(std::move(qp)) {}

  /// Throws `invalid_argument` for an empty handle.
  static QpConnector of(const QueuePair& queue_pair);

  [[nodiscard]] const WorkerCore& worker() const noexcept { return *worker_; }

  [[nodiscard]] DescriptorData describe() const;
  [[nodiscard]] QueuePairParameters parameters() const;

  void connect(const Descriptor& peer, Transports wanted) const;
  void connect(const QueuePairParameters& peer) const;

  /// The payload of the queue pair's descriptor, which a listener's handshake carries to the peer.
  /// Throws if the queue pair cannot be connected.
  [[nodiscard]] std::vector<std::byte> connect_payload() const;

  /// Connects to the peer of a listener's handshake, in which this side had `role`.
  void connect_as(LinkParams::Role role, HandshakeResult handshake, Transports wanted) const;

  /// Returns the hardware queue pair. Throws as `WorkerCore::hw_device` does.
  [[nodiscard]] hw::HwQpBase& for_rdma_cm() const;

  /// Exchanges descriptors with the queue pair that a listener accepts with, and connects to that
  /// queue pair.
  static Task<> connect_through(QpConnector self, SocketAddress listener, std::string key,
                                ClientParams params);

 private:
  // The queue pair is in hardware if its worker has an RDMA device, and otherwise in software.
  [[nodiscard]] hw::HwQpBase& hardware_qp() const noexcept {
    return static_cast<hw::HwQpBase&>(*qp_);
  }
  [[nodiscard]] SoftRcQp& software_qp() const noexcept { return static_cast<SoftRcQp&>(*qp_); }

  /// Throws unless both queue pairs are in hardware, or both in software.
  void check_kind(bool peer_is_hardware) const;
  /// Connects a software queue pair. `take_link`, which runs under the worker lock, gives it a link
  /// that exists already. If there is none, `connect_link` makes its link in the background.
  void connect(
      std::uint32_t number, std::uint32_t psn, bool peer_is_remote,
      ConnectionManager::Connect connect_link,
      const std::function<void(SoftRcQp&)>& take_link = &SoftRcQp::use_link_from_peer) const;

  Ref<WorkerCore> worker_;
  Ref<Qp> qp_;
};

}  // namespace verbline::detail
