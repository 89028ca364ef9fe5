#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <verbline/completion_queue.hpp>

#include "qp/device.hpp"

namespace verbline::detail {

/// What stands behind a `CompletionQueue`.
class Cq : public Counted, public Hook<Device> {
 public:
  /// The places in a send queue that polling a completion gives back.
  struct SqSlots {
    void release() const noexcept {
      if (taken != nullptr) {
        *taken -= count;
      }
    }

    std::uint32_t* taken = nullptr;
    std::uint32_t count = 0;
  };

  Cq(Device& device, std::size_t capacity);

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] bool is_destroyed() const noexcept { return !linked(); }
  [[nodiscard]] bool has_overrun() const noexcept { return overrun_; }
  Condition& changed() noexcept { return changed_; }

  void add(const Completion& completion, bool solicited, SqSlots slots);
  std::size_t take(std::span<Completion> completions);

  /// Drops one queue pair's completions, without giving their places back.
  void purge(std::uint32_t queue_pair) noexcept;

  virtual void request_notification(NotifyOn which);
  virtual bool take_notification() { return std::exchange(notified_, false); }

  /// A task is about to wait for `changed`.
  virtual void expect_wait() {}

  void disown() noexcept override;

 protected:
  /// Has the completions that a card holds added.
  virtual void collect() {}

  [[nodiscard]] std::optional<NotifyOn> notify_on() const noexcept { return notify_on_; }

  [[nodiscard]] bool is_awaited() const noexcept { return changed_.is_awaited(); }

  /// Gives the notification that was requested.
  void notify() noexcept;

 private:
  struct Cqe {
    Completion completion;
    SqSlots slots;
  };

  void on_overrun();

  Ref<Device> device_;
  std::uint32_t number_;
  std::size_t capacity_;
  Fifo<Cqe> cqes_;
  Condition changed_;
  std::optional<NotifyOn> notify_on_;
  bool notified_ = false;
  bool overrun_ = false;
  bool overrun_reported_ = false;
  /// An overrun happens in the middle of a queue pair's work, so its consequences come later.
  MemberTimer<Cq, &Cq::on_overrun> overrun_timer_;
};

}  // namespace verbline::detail
