#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/detail/requests.hpp>

#include "endpoint/frames.hpp"
#include "endpoint/rma/cancel_confirmer.hpp"
#include "endpoint/rma/import.hpp"
#include "endpoint/rma/usage_reporter.hpp"
#include "transport/rx_state.hpp"
#include "util/fifo.hpp"
#include "util/slot_table.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// The initiator's side of reads, writes and atomics on one connection.
///
/// The entire request is first checked against the bounds that the owner gave for its import. It is
/// then copied directly, posted as RDMA, or sent in frames. The owner checks each frame again.
class RmaInitiator final : RxSink, NonMovable {
 public:
  explicit RmaInitiator(Connection& connection) noexcept
      : connection_(&connection), usage_(connection), confirmer_(connection) {}

  void add(RemoteRegions& regions);
  void remove(RemoteRegions& regions) noexcept;

  UsageReporter& usage() noexcept { return usage_; }
  CancelConfirmer& confirmer() noexcept { return confirmer_; }

  /// As `PeerLeases::find`.
  [[nodiscard]] std::shared_ptr<const PeerLease> find_lease(std::uint64_t id) {
    return leases_ != nullptr ? leases_->find(id) : nullptr;
  }

  /// Each time a task copies about this many bytes directly, the scheduler charges it for one more
  /// operation.
  static constexpr std::size_t bytes_per_operation = 4 * kib;

  /// Starts any request, or fails it.
  void start(AccessRequest& access);

  /// Returns false if a device is still using the buffers of a request that is being cancelled.
  /// The request is then cancelled once the device has finished.
  static bool stop(AccessRequest& access, Errc why) noexcept;

  /// Removes a request that is about to fail. Nothing touches its buffers afterwards.
  void withdraw(AccessRequest& access);

  /// Unmaps the peer's memory, and refuses every import. Every request has been withdrawn.
  void close() noexcept;

  void produce();
  void trim() noexcept { pending_.trim(); }

  /// Copies a bounded part of one transfer. Returns false if there is none to copy.
  bool work();

  void on_imported(const Imported& response, std::uint8_t flags);
  void on_lease(const FrameHeader& header, Bytes payload);
  void on_lease_end(std::uint64_t id) noexcept {
    if (leases_ != nullptr) {
      leases_->on_lease_end(id);
    }
  }
  void on_read_response(const FrameHeader& header, Bytes payload);
  void on_rma_ack(std::uint64_t status, std::uint8_t mkey_status);

 private:
  class AsyncTransfer;

  /// A response that the owner has yet to send. Its import or request may be gone when it arrives.
  struct PendingResponse {
    FrameType request_type = FrameType::put;
    std::uint32_t weight = 0;
    std::uint64_t bytes_left = 0;
    std::uint64_t id = 0;
  };

  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;

  bool produce_next(AccessRequest& access);
  bool produce_atomic(AtomicRequest& atomic);
  void route(AccessRequest& access);
  void copy_first();
  void on_transfer_ended(AccessRequest& access, AccessPath path, TransferResult result);
  void use_frames(AccessRequest& access);
  bool produce_imports();
  bool produce_validations(AccessRequest& access);
  bool produce_write(AccessRequest& write);
  bool produce_read(AccessRequest& read);
  bool notify_directly(AccessRequest& access);
  void produce_notices();
  void expect(PendingResponse pending);
  PendingResponse take_pending();
  void mark_fully_issued(AccessRequest& access);
  void on_response(std::uint64_t id);
  void on_data_moved(AccessRequest& access, AccessPath path);
  void route_waiting(Import& import);
  void deny(AccessRequest& access, AccessResult result);
  /// `deny` for a refusal that the owner has not seen.
  void deny_locally(AccessRequest& access, AccessStatus status);

  Connection* connection_;
  SlotTable<RemoteRegions> imports_;
  SlotTable<AccessRequest> in_frames_;
  List<RemoteRegions> unsent_imports_;
  List<Request, InQueue> direct_;
  List<Request, InQueue> framed_;
  List<Request, InQueue> notices_;
  Fifo<PendingResponse> pending_;
  std::size_t weight_due_ = 0;
  std::size_t bytes_due_ = 0;
  std::uint64_t direct_notices_ = 0;
  /// The grant that `put` frames go to, and the write whose last `put` has not been sent.
  std::uint64_t target_ = 0;
  const AccessRequest* open_write_ = nullptr;
  /// Null until the first `lease` frame.
  std::unique_ptr<PeerLeases> leases_;
  UsageReporter usage_;
  CancelConfirmer confirmer_;
};

}  // namespace verbline::detail
