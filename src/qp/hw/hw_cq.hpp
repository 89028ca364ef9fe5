#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "ib/cq_poller.hpp"
#include "qp/cq.hpp"
#include "qp/hw/hw_device.hpp"

namespace verbline::detail::hw {

/// For the `destroy` of an object whose parts the progress thread can reach.
template <class T>
void delete_with_lock(T* object, Loop& loop) noexcept {
  const Ref<Loop> keep(loop);
  const WorkerGuard locked(loop);
  delete object;
}

/// Requests that a card holds.
struct Outstanding {
  void add(const Wqe& wqe) noexcept {
    ++all;
    awaited += wqe.is_awaited ? 1 : 0;
  }
  void remove(const Wqe& wqe) noexcept {
    --all;
    awaited -= wqe.is_awaited ? 1 : 0;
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
class QpCqPoller : public CqPoller {
 public:
  using CqPoller::CqPoller;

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
      trim(depth);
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
class HwCq final : public Cq, public QpCqPoller {
 public:
  HwCq(Device& device, CompletionDemux& demux, std::size_t capacity)
      : Cq(device, capacity), QpCqPoller(demux, capacity) {}

  void request_notification(NotifyOn which) override {
    // What has come so far does not count.
    demux().read_notifications();
    drain();
    Cq::request_notification(which);
    arm(interest());
    wake();
  }

  bool take_notification() override {
    if (notify_on() == NotifyOn::solicited) {
      demux().read_notifications();
    }
    drain();
    return Cq::take_notification();
  }

  void expect_wait() override { wake(); }

 private:
  [[nodiscard]] Interest interest() const noexcept override {
    if (!notify_on()) {
      return QpCqPoller::interest();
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
  void destroy() noexcept override { delete_with_lock(this, device().loop()); }
};

}  // namespace verbline::detail::hw
