#include "queues/device.hpp"

#include "queues/completions.hpp"
#include "queues/queue.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t most_events = 1024;

}  // namespace

void Device::stop() noexcept {
  running_ = false;
  for_each_queue([](Queue& queue) { queue.on_worker_stopped(); });
  completion_queues_.for_each([](Completions& queue) { queue.changed().notify_all(); });
  reported_.notify_all();
}

void Device::add(Queue& queue) { queues_.emplace(queue.number(), &queue); }

Queue* Device::find(std::uint32_t number) const noexcept {
  const auto found = queues_.find(number);
  return found != queues_.end() ? found->second : nullptr;
}

void Device::report(AsyncEvent::Kind kind, std::uint32_t source) {
  if (events_.size() == most_events) {
    events_.pop_front();
  }
  events_.push_back({.kind = kind, .source = source});
  loop_->notify(reported_);
}

std::optional<AsyncEvent> Device::take_event() {
  if (events_.empty()) {
    refresh();
  }
  return events_.empty() ? std::nullopt : std::optional(events_.pop_front());
}

}  // namespace verbline::detail
