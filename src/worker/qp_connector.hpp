#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>
#include <verbline/queue_pair.hpp>

#include "qp/soft/soft_rc_qp.hpp"
#include "worker/worker_core.hpp"

namespace verbline::detail {

/// The ways in which a queue pair is named, and connected to another.
class QpConnector {
 public:
  /// Of a DC target, only `describe` may be called.
  QpConnector(Ref<WorkerCore> worker, Ref<Qp> qp) noexcept
      : worker_(std::move(worker)), qp_(std::move(qp)) {}

  /// Throws `invalid_argument` for an empty handle.
  static QpConnector of(const QueuePair& queue_pair);

  [[nodiscard]] const WorkerCore& worker() const noexcept { return *worker_; }

  [[nodiscard]] DescriptorData describe() const;
  [[nodiscard]] QueuePairParameters parameters() const;

  void connect(const Descriptor& peer, Transports wanted) const;
  void connect(const QueuePairParameters& peer) const;

  /// What goes to the peer in a listener's handshake. It throws if this cannot be connected.
  [[nodiscard]] std::vector<std::byte> connect_payload() const;

  /// Connects to what the peer has offered.
  void connect_to_peer(Bytes payload, Transports wanted) const;

  /// Throws as `WorkerCore::hw_device` does.
  [[nodiscard]] hw::HwQpBase& for_rdma_cm() const;

  static Task<> connect_to_listener(QpConnector self, SocketAddress address, Digest key,
                                    Transports wanted);

 private:
  // It is the one or the other, as its worker has a card or not.
  [[nodiscard]] hw::HwQpBase& hardware_qp() const noexcept {
    return static_cast<hw::HwQpBase&>(*qp_);
  }
  [[nodiscard]] SoftRcQp& software_qp() const noexcept { return static_cast<SoftRcQp&>(*qp_); }

  /// Throws unless the peer is of the same kind.
  void check_kind(bool peer_is_hardware) const;
  void connect(std::uint32_t number, std::uint32_t psn,
               ConnectionManager::Connect connect_link) const;

  Ref<WorkerCore> worker_;
  Ref<Qp> qp_;
};

}  // namespace verbline::detail
