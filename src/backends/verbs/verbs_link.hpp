#pragma once

#include <memory>
#include <optional>

#include "backends/verbs/exposures.hpp"
#include "backends/verbs/mover.hpp"

namespace verbline::detail::verbs {

/// The queue pair that a peer's transfers arrive on, in a domain that is that peer's alone.
struct Target {
  explicit Target(const std::shared_ptr<const Adapter>& adapter);

  /// Replaces it with one that is not connected.
  RcPair& renew(const Adapter& adapter);

  std::shared_ptr<Exposures> exposures;
  /// Only the probe of the handshake completes here.
  Cq completions;
  std::optional<RcPair> pair;
  Ends ends;
};

/// A link's three queue pairs, which are connected.
struct LinkParts {
  std::shared_ptr<Fabric> fabric;
  RcPair frames;
  RcPair initiator;
  Ends initiators_ends;
  Target target;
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
  bool try_park(bool wants_room) override {
    return line_->is_idle(wants_room && !starved_) && mover_.is_idle();
  }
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
  Target target_;
  bool direct_;
  bool attached_ = false;
  bool starved_ = false;
};

}  // namespace verbline::detail::verbs
