#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>
#include <verbline/queue_pair.hpp>

#include "api/worker_core.hpp"
#include "engine/linked_queue.hpp"

namespace verbline::detail {

/// The ways in which a queue pair is named, and connected to another.
class Pairing {
 public:
  /// Of a DC target, only `describe` may be called.
  Pairing(Ref<WorkerCore> worker, Ref<Queue> queue) noexcept
      : worker_(std::move(worker)), queue_(std::move(queue)) {}

  /// Throws `invalid_argument` for an empty handle.
  static Pairing of(const QueuePair& queue_pair);

  [[nodiscard]] const WorkerCore& worker() const noexcept { return *worker_; }

  [[nodiscard]] DescriptorData describe() const;
  [[nodiscard]] QueuePairParameters parameters() const;

  void connect(const Descriptor& peer, Transports wanted) const;
  void connect(const QueuePairParameters& peer) const;

  /// What goes to the peer in a listener's handshake. It throws if this cannot be connected.
  [[nodiscard]] std::vector<std::byte> offer() const;

  /// Connects to what the peer has offered.
  void take_up(Bytes offer, Transports wanted) const;

  /// Throws as `WorkerCore::card` does.
  [[nodiscard]] verbs::CardPair& for_rdma_cm() const;

  static Task<> call_listener(Pairing self, SocketAddress address, Digest key, Transports wanted);

 private:
  // It is the one or the other, as its worker has a card or not.
  [[nodiscard]] verbs::CardPair& on_card() const noexcept {
    return static_cast<verbs::CardPair&>(*queue_);
  }
  [[nodiscard]] LinkedQueue& linked() const noexcept { return static_cast<LinkedQueue&>(*queue_); }

  /// Throws unless the peer is of the same kind.
  void check_kind(bool peer_is_on_card) const;
  void connect(std::uint32_t number, std::uint32_t psn, Gateway::Dial dial) const;

  Ref<WorkerCore> worker_;
  Ref<Queue> queue_;
};

}  // namespace verbline::detail
