#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "backends/verbs/pump.hpp"
#include "queues/completions.hpp"

namespace verbline::detail::verbs {

/// For the `destroy` of an object whose parts the agent can reach.
template <class T>
void delete_under_baton(T* object, Loop& loop) noexcept {
  const Ref<Loop> keep(loop);
  const Entry entry(loop);
  delete object;
}

/// Requests that a card holds.
struct Outstanding {
  void add(const Work& work) noexcept {
    ++all;
    awaited += work.is_awaited ? 1 : 0;
  }
  void remove(const Work& work) noexcept {
    --all;
    awaited -= work.is_awaited ? 1 : 0;
  }
  void remove(const Outstanding& part) noexcept {
    all -= part.all;
    awaited -= part.awaited;
  }

  std::size_t all = 0;
  std::size_t awaited = 0;
};

/// The completion queue of a program's queue pairs. It wakes the worker only while they have
/// requests out.
class QueuePump : public Pump {
 public:
  using Pump::Pump;

  /// A queue pair comes or goes that takes up to `depth` receives from the queue of that number.
  /// Those that share a queue need room for it only once.
  void add_receives(std::uint32_t queue, std::size_t depth) {
    if (users_[queue]++ == 0) {
      enlarge(depth);
    }
  }
  void remove_receives(std::uint32_t queue, std::size_t depth) noexcept {
    if (const auto found = users_.find(queue); --found->second == 0) {
      users_.erase(found);
      shrink(depth);
    }
  }

  Outstanding outstanding;

 protected:
  [[nodiscard]] Interest interest() const noexcept override {
    return outstanding.all != 0 ? Interest::any : Interest::none;
  }

 private:
  std::unordered_map<std::uint32_t, std::size_t> users_;
};

/// A `CompletionQueue` on a card.
///
/// A card's completion does not say whether it was solicited; only its notification does. So that
/// is asked for whenever nothing in the worker needs to hear of the other completions.
class CardCompletions final : public Completions, public QueuePump {
 public:
  CardCompletions(Device& device, Dispatcher& dispatcher, std::size_t capacity)
      : Completions(device, capacity), QueuePump(dispatcher, capacity) {}

  void request_notification(NotifyOn which) override {
    // What has come so far does not count.
    dispatcher().read_notifications();
    drain();
    Completions::request_notification(which);
    arm(interest());
    wake();
  }

  bool take_notification() override {
    if (notify_on() == NotifyOn::solicited) {
      dispatcher().read_notifications();
    }
    drain();
    return Completions::take_notification();
  }

  void expect_wait() override { wake(); }

 private:
  [[nodiscard]] Interest interest() const noexcept override {
    if (!notify_on()) {
      return QueuePump::interest();
    }
    const bool picky =
        notify_on() == NotifyOn::solicited && outstanding.awaited == 0 && !is_awaited();
    return picky ? Interest::solicited : Interest::any;
  }

  void on_notified() override {
    if (notify_on() == NotifyOn::solicited) {
      notify();
    }
  }

  void collect() override { drain(); }
  void destroy() noexcept override { delete_under_baton(this, device().loop()); }
};

}  // namespace verbline::detail::verbs
