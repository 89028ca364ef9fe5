#pragma once

#include <memory>
#include <optional>

#include "transport/verbs/peer_mr_table.hpp"
#include "transport/verbs/rma_qp.hpp"

namespace verbline::detail::verbs {

/// The queue pair that a peer's transfers arrive on, in a domain that is that peer's alone.
struct TargetQp {
  explicit TargetQp(const std::shared_ptr<const IbvContext>& ibv);

  /// Replaces it with one that is not connected.
  IbvQp& renew(const IbvContext& ibv);

  std::shared_ptr<PeerMrTable> peer_mrs;
  /// Only the probe of the handshake completes here.
  IbvCq completions;
  std::optional<IbvQp> pair;
  QpAddress address;
};

/// A link's three queue pairs, which are connected.
struct LinkParts {
  std::shared_ptr<VerbsIface> iface;
  IbvQp frames;
  IbvQp initiator;
  QpAddress initiator_address;
  TargetQp target;
};

/// Frames and one-sided transfers over a card.
class VerbsLink final : public Link {
 public:
  VerbsLink(LinkParts parts, Fd socket, bool direct);
  ~VerbsLink() override;

  void attach(Loop& loop, FrameSink& sink) override;
  std::byte* reserve(std::size_t size) override { return message_qp_->packer().reserve(size); }
  void commit(FrameHeader header) override { message_qp_->packer().commit(header); }
  bool gather(FrameHeader header, std::span<const Bytes> parts) override {
    return message_qp_->packer().gather(header, parts);
  }
  bool flush() override;
  std::size_t poll() override;
  bool prepare_to_park(bool /*wants_room*/) override { return false; }
  bool try_park(bool wants_room) override {
    return message_qp_->is_idle(wants_room && !lacks_buffers_) && rma_qp_.is_idle();
  }
  [[nodiscard]] BulkPaths make_bulk_paths() override;

 private:
  class RdmaPath;

  /// Stops the RDMA reads and writes in both directions, and deregisters the exposed memory.
  void close() noexcept;

  std::shared_ptr<VerbsIface> iface_;
  std::unique_ptr<MessageQp> message_qp_;
  RmaQp rma_qp_;
  TargetQp target_;
  bool direct_;
  bool attached_ = false;
  bool lacks_buffers_ = false;
};

}  // namespace verbline::detail::verbs
