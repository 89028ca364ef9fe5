#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <verbline/completion_queue.hpp>

#include "qp/device.hpp"

namespace verbline::detail {

/// The sender of a datagram. Every other completion has zeros here.
struct DatagramSource {
  std::uint32_t queue_pair : 24 = 0;
  std::uint32_t service_level : 4 = 0;
  /// Whether the first 40 bytes of the receive hold a global route header.
  std::uint32_t has_header : 1 = 0;
};

/// The implementation of a `CompletionQueue`. A software device uses this class as it is, and a
/// hardware device derives from it.
class Cq : public Counted, public Hook<Device> {
 public:
  /// The send queue slots that become free when a completion is polled.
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

  [[nodiscard]] std::size_t size() const noexcept { return cqes_.size(); }
  /// How many completions have ever been added, and how many of those are gone.
  [[nodiscard]] std::uint64_t added() const noexcept { return added_; }
  [[nodiscard]] std::uint64_t removed() const noexcept { return added_ - size(); }
  /// `capacity` is at least `size`.
  void resize(std::size_t capacity) noexcept { capacity_ = capacity; }

  void add(const Completion& completion, bool solicited, SqSlots slots, DatagramSource source = {});
  std::size_t take(std::span<Completion> completions);

  /// Removes the oldest completion, which must exist, and shows it to `visit`.
  template <class Visit>
  void take_oldest(const Visit& visit) {
    const Cqe oldest = cqes_.pop_front();
    oldest.slots.release();
    visit(oldest.completion, oldest.source);
  }

  /// Removes the completions of one QP, without releasing their send queue slots.
  void purge(std::uint32_t queue_pair) noexcept;

  virtual void request_notification(NotifyOn which);
  virtual bool take_notification() { return std::exchange(notified_, false); }

  /// A task is about to wait for `changed`.
  virtual void expect_wait() {}

  void disown() noexcept override;

 protected:
  /// Polls the hardware CQ, if there is one, and adds its completions.
  virtual void collect() {}

  [[nodiscard]] std::optional<NotifyOn> notify_on() const noexcept { return notify_on_; }

  [[nodiscard]] bool is_awaited() const noexcept { return changed_.is_awaited(); }

  /// Whether a completion of the kind `which` has come since the last notification, and has not
  /// been polled. It is false before the first notification.
  [[nodiscard]] bool has_unreported(NotifyOn which) const noexcept;

  /// Delivers the notification that `request_notification` has armed.
  void notify() noexcept;
  virtual void deliver_notification() noexcept;

 private:
  struct Cqe {
    Completion completion;
    SqSlots slots;
    DatagramSource source;
  };

  void on_overrun();

  Ref<Device> device_;
  std::uint32_t number_;
  std::size_t capacity_;
  Fifo<Cqe> cqes_;
  Condition changed_;
  std::optional<NotifyOn> notify_on_;
  /// The number of completions ever added: until now, up to the last that was solicited or failed,
  /// and at the last notification.
  std::uint64_t added_ = 0;
  std::uint64_t added_at_solicited_ = 0;
  std::optional<std::uint64_t> added_at_notification_;
  bool notified_ = false;
  bool overrun_ = false;
  bool overrun_reported_ = false;
  /// An overrun happens in the middle of a QP's work, so this timer puts the QPs into error later.
  MemberTimer<Cq, &Cq::on_overrun> overrun_timer_;
};

}  // namespace verbline::detail
