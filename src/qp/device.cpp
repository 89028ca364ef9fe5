#include "qp/device.hpp"

#include <algorithm>
#include <unordered_map>

#include "qp/cq.hpp"
#include "qp/qp.hpp"

namespace verbline::detail {
namespace {

/// The event queue is not compacted until it has this many unread events.
constexpr std::size_t min_events_to_compact = 1024;

}  // namespace

void Device::stop() noexcept {
  running_ = false;
  for_each_qp([](Qp& qp) { qp.on_worker_stopped(); });
  cqs_.for_each([](Cq& cq) { cq.changed().notify_all(); });
  reported_.notify_all();
}

void Device::add(Qp& qp) { qps_.emplace(qp.number(), &qp); }

Qp* Device::find(std::uint32_t number) const noexcept {
  const auto found = qps_.find(number);
  return found != qps_.end() ? found->second : nullptr;
}

void Device::report(AsyncEvent::Kind kind, std::uint32_t source) {
  if (events_.size() >= std::max(min_events_to_compact, compact_at_)) {
    compact_events();
  }
  events_.push_back({.kind = kind, .source = source});
  loop_->notify(reported_);
}

void Device::compact_events() {
  // For each QP, CQ and SRQ that still exists, a bit for each kind of event that has been kept.
  std::unordered_map<std::uint32_t, unsigned> kept;
  for (const auto& [number, qp] : qps_) {
    kept.try_emplace(number);
    kept.try_emplace(qp->receives().number());
  }
  cqs_.for_each([&](const Cq& cq) { kept.try_emplace(cq.number()); });
  for (std::size_t left = events_.size(); left > 0; --left) {
    const AsyncEvent event = events_.pop_front();
    const unsigned bit = 1U << static_cast<unsigned>(event.kind);
    if (const auto source = kept.find(event.source);
        source != kept.end() && (source->second & bit) == 0) {
      source->second |= bit;
      events_.push_back(event);
    }
  }
  compact_at_ = (2 * events_.size()) + kept.size();
}

std::optional<AsyncEvent> Device::take_event() {
  if (events_.empty()) {
    refresh();
  }
  return events_.empty() ? std::nullopt : std::optional(events_.pop_front());
}

}  // namespace verbline::detail
