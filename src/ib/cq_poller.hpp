#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ib/completion_demux.hpp"

namespace verbline::detail::ib {

/// A hardware CQ as a poller of the loop. It passes CQEs to their handlers, and arms the CQ when
/// the loop parks it. Each QP reserves the entries that it can fill, so the CQ cannot overrun.
class CqPoller : public Poller {
 public:
  /// This needs no worker lock. Some cards cannot resize a CQ, so it starts with `capacity` entries
  /// and some headroom.
  CqPoller(CompletionDemux& demux, std::size_t capacity);

  [[nodiscard]] ibv_cq* cq() const noexcept { return cq_.get(); }

  /// Makes room for `count` more CQEs at a time, resizing the CQ if necessary.
  void reserve(std::size_t count) noexcept;
  void unreserve(std::size_t count) noexcept { reserved_ -= count; }

  /// `poll` delivers one batch of CQEs and `drain` delivers all. Both return the number delivered,
  /// and a handler may call them.
  std::size_t poll() override;
  std::size_t drain();

  /// Has the loop poll the CQ, because a CQE is expected.
  void wake() noexcept { demux_->loop().activate(*this); }

  /// Called when the completion channel reports this CQ.
  void on_notification();

 protected:
  /// Which CQEs cause a notification.
  enum class Interest : std::uint8_t { none, solicited, any };

  /// Which CQEs must wake a sleeping worker.
  [[nodiscard]] virtual Interest interest() const noexcept { return Interest::any; }

  /// Called when the notification that `arm` requested has arrived.
  virtual void on_notified() {}

  /// Requests a notification. Until that arrives, the interest can be widened but not narrowed.
  void arm(Interest interest) noexcept;

  [[nodiscard]] CompletionDemux& demux() const noexcept { return *demux_; }

 private:
  void flush() override {}
  bool prepare_to_park() override;
  bool try_park() override { return poll() == 0; }

  CompletionDemux* demux_;
  Owned<ibv_cq> cq_;
  std::size_t reserved_ = 0;
  Interest armed_ = Interest::none;
  /// A poll from inside a handler continues with this batch, so CQEs stay in order.
  std::array<ibv_wc, 32> batch_{};
  std::size_t next_ = 0;
  std::size_t end_ = 0;
};

}  // namespace verbline::detail::ib
