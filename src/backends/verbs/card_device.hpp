#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "backends/verbs/card_completions.hpp"

namespace verbline::detail::verbs {

class CmId;

/// A worker's queue pairs on a card.
class CardDevice final : public Card {
 public:
  CardDevice(Loop& loop, Port port, std::shared_ptr<Counters> counters)
      : Card(loop), port_(std::move(port)), counters_(std::move(counters)) {}

  [[nodiscard]] const Port& port() const noexcept { return port_; }

  // These are valid once it has made a domain or a completion queue.
  [[nodiscard]] const std::shared_ptr<const Adapter>& adapter() const noexcept { return adapter_; }
  Dispatcher& dispatcher() noexcept { return *dispatcher_; }

  /// For a queue pair that has no completion queue.
  QueuePump& pump_for(Completions* queue);

  /// They are closed when the worker stops.
  List<CmId, CardDevice>& cm_ids() noexcept { return cm_ids_; }

  Ref<Domain> make_domain() override;
  Ref<Completions> make_completions(std::size_t capacity) override;
  Ref<CmListener> listen(const IpAddress& address) override;
  void refresh() override;
  void stop() noexcept override;

 private:
  void open();
  void destroy() noexcept override { delete_under_baton(this, loop()); }

  Port port_;
  std::shared_ptr<Counters> counters_;
  std::shared_ptr<const Adapter> adapter_;
  std::optional<Dispatcher> dispatcher_;
  std::optional<QueuePump> spare_pump_;
  List<CmId, CardDevice> cm_ids_;
};

}  // namespace verbline::detail::verbs
