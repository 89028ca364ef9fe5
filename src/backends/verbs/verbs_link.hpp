#pragma once

#include <memory>

#include "backends/verbs/exposures.hpp"
#include "backends/verbs/mover.hpp"

namespace verbline::detail::verbs {

/// A link's three queue pairs, which are connected.
struct LinkParts {
  /// The one that the peer's transfers arrive on, in a domain that is the peer's alone.
  struct Target {
    std::shared_ptr<Exposures> exposures;
    /// Only the probe of the handshake completes here.
    Cq completions;
    RcPair pair;
  };

  std::shared_ptr<Fabric> fabric;
  RcPair frames;
  RcPair initiator;
  Target target;
  QueuePairParameters peers_initiator;
  QueuePairParameters peers_target;
};

/// Frames and one-sided transfers over a card.
class VerbsLink final : public Link, Dma {
 public:
  VerbsLink(LinkParts parts, Fd socket, bool direct);
  ~VerbsLink() override;

  void attach(Loop& loop, FrameSink& sink) override;
  std::byte* reserve(std::size_t size) override { return line_->packer().reserve(size); }
  void commit(FrameHeader header) override { line_->packer().commit(header); }
  bool gather(FrameHeader header, std::span<const Bytes> parts) override {
    return line_->packer().gather(header, parts);
  }
  bool flush() override;
  std::size_t poll() override;
  bool prepare_to_park(bool /*wants_room*/) override { return false; }
  bool try_park(bool wants_room) override { return line_->is_idle(wants_room) && mover_.is_idle(); }
  [[nodiscard]] Dma* dma() noexcept override { return direct_ ? this : nullptr; }

 private:
  Exposure expose(Bytes memory, Access rights) override;
  [[nodiscard]] std::shared_ptr<KeyIssuer> issuer() const override { return target_.exposures; }
  void submit(DmaJob& job) override { mover_.submit(job); }
  void withdraw(DmaJob& job) noexcept override { mover_.withdraw(job); }
  void close() noexcept override;

  std::shared_ptr<Fabric> fabric_;
  std::unique_ptr<Line> line_;
  Mover mover_;
  LinkParts::Target target_;
  QueuePairParameters peers_initiator_;
  bool direct_;
  bool attached_ = false;
};

}  // namespace verbline::detail::verbs
