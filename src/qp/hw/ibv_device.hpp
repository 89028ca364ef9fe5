#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "qp/hw/hw_cq.hpp"

namespace verbline::detail::hw {

class CmId;

/// A worker's queue pairs on a card.
class IbvDevice final : public HwDevice {
 public:
  IbvDevice(Loop& loop, const RdmaDevice& device)
      : HwDevice(loop),
        port_(device.port),
        transport_(device.transport),
        counters_(device.counters) {}

  [[nodiscard]] Transport transport() const noexcept { return transport_; }
  [[nodiscard]] const Port& port() const noexcept { return port_; }

  // These are valid once it has made a domain or a completion queue.
  [[nodiscard]] const std::shared_ptr<const IbvContext>& ibv() const noexcept { return ibv_; }
  CompletionDemux& demux() noexcept { return *demux_; }

  /// For a queue pair that has no completion queue.
  QpCqPoller& poller_for(Cq* queue);

  /// They are closed when the worker stops.
  List<CmId, IbvDevice>& cm_ids() noexcept { return cm_ids_; }

  Ref<Domain> make_domain() override;
  Ref<Cq> make_cq(std::size_t capacity) override;
  Ref<CmListener> listen(const IpAddress& address) override;
  void refresh() override;
  void stop() noexcept override;

 private:
  void open();
  void destroy() noexcept override { delete_with_lock(this, loop()); }

  Port port_;
  Transport transport_;
  std::shared_ptr<Counters> counters_;
  std::shared_ptr<const IbvContext> ibv_;
  std::optional<CompletionDemux> demux_;
  std::optional<QpCqPoller> spare_poller_;
  List<CmId, IbvDevice> cm_ids_;
};

}  // namespace verbline::detail::hw
