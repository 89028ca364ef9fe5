#include "engine/device.hpp"

#include "engine/completions.hpp"
#include "engine/queue.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t most_events = 1024;

}  // namespace

void Device::stop() noexcept {
  running_ = false;
  for_each_queue([](Queue& queue) { queue.on_worker_stopped(); });
  completion_queues_.for_each([](Completions& queue) { queue.changed().notify_all(); });
  reported_.notify_all();
  const std::lock_guard lock(passes_mutex_);
  passes_.clear();
}

std::uint32_t Device::add(Queue& queue) {
  // Verbs keeps 0 and 1 for management, and the last number for multicast.
  constexpr std::uint32_t first = 2;
  if (queues_.size() == mask_of_24_bits - first) {
    throw system_error("creating a queue pair", ENOMEM);
  }
  do {
    last_queue_ = (last_queue_ + 1) & mask_of_24_bits;
  } while (last_queue_ < first || last_queue_ == mask_of_24_bits ||
           !queues_.try_emplace(last_queue_, &queue).second);
  return last_queue_;
}

void Device::remove(std::uint32_t number) noexcept {
  queues_.erase(number);
  const std::lock_guard lock(passes_mutex_);
  passes_.erase(number);
}

Queue* Device::find(std::uint32_t number) const noexcept {
  const auto found = queues_.find(number);
  return found != queues_.end() ? found->second : nullptr;
}

void Device::set_pass(std::uint32_t number, const QueuePass& pass) {
  const std::lock_guard lock(passes_mutex_);
  passes_[number] = pass;
}

std::optional<QueuePass> Device::pass_for(std::uint64_t number) const {
  const std::lock_guard lock(passes_mutex_);
  const auto found = passes_.find(number);
  return found != passes_.end() ? std::optional(found->second) : std::nullopt;
}

void Device::report(AsyncEvent::Kind kind, std::uint32_t source) {
  if (events_.size() == most_events) {
    events_.pop_front();
  }
  events_.push_back({.kind = kind, .source = source});
  loop_->notify(reported_);
}

std::optional<AsyncEvent> Device::take_event() noexcept {
  return events_.empty() ? std::nullopt : std::optional(events_.pop_front());
}

}  // namespace verbline::detail
