#include "dropin/cm/event_thread.hpp"

#include <unistd.h>

#include <chrono>
#include <csignal>

#include "dropin/cm/cm_id.hpp"

namespace verbline::detail::dropin {
namespace {

constexpr std::chrono::milliseconds max_wait_for_event_thread(250);
constexpr std::chrono::microseconds event_thread_check_interval(100);

bool is_disconnected(const CmEvent& event) noexcept {
  return event.response.event == static_cast<std::uint32_t>(CmEventType::disconnected);
}

bool is_another_live_thread(pid_t id) noexcept {
  return id != 0 && id != ::gettid() && ::tgkill(::getpid(), id, 0) == 0;
}

template <class IsBehind>
void wait_for_event_thread(std::uint32_t number, const IsBehind& is_behind) {
  const Clock::time_point deadline = Clock::now() + max_wait_for_event_thread;
  while (true) {
    auto& channels = CmTable::get().channels;
    const auto found = channels.find(number);
    if (found == channels.end()) {
      return;
    }
    OpenChannel& channel = found->second;
    // The readers of a non-blocking channel expect to find it empty, and may need the caller's
    // lock.
    if (!is_behind(channel) || !channel.events->is_blocking() ||
        !is_another_live_thread(channel.thread.id)) {
      return;
    }
    if (Clock::now() >= deadline) {
      // A thread that no longer takes events delays one call, and not each.
      channel.thread = {};
      return;
    }
    Call::sleep_for(event_thread_check_interval);
  }
}

}  // namespace

EventThread EventThread::taking(const CmEvent& event) noexcept {
  return {.id = ::gettid(),
          .disconnected_at = is_disconnected(event) ? Clock::now() : Clock::time_point{}};
}

void wait_before_destroying_id(std::uint32_t channel, std::uint32_t handle) {
  wait_for_event_thread(channel, [handle](const OpenChannel& open) {
    return open.events->has([handle](const CmEvent& event) {
      return event.response.id == handle && is_disconnected(event);
    });
  });
}

void wait_before_closing(std::uint32_t channel) {
  wait_for_event_thread(channel, [](const OpenChannel& open) {
    const bool has_waiter = open.events.use_count() > 1;
    return !has_waiter && Clock::now() < open.thread.disconnected_at + max_wait_for_event_thread;
  });
}

}  // namespace verbline::detail::dropin
