#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ib/completion_demux.hpp"

namespace verbline::detail::ib {

/// A card's completion queue as a poller: it hands completions to their clients, and asks for a
/// notification when it is parked. It grows with its queue pairs, so that it cannot overrun.
class CqPoller : public Poller {
 public:
  /// This needs no worker lock. Some cards cannot grow a queue, so it starts with `capacity` and
  /// more.
  CqPoller(CompletionDemux& demux, std::size_t capacity);

  [[nodiscard]] ibv_cq* queue() const noexcept { return queue_.get(); }

  /// So many more completions, or fewer, can be due at a time.
  void enlarge(std::size_t count) noexcept;
  void trim(std::size_t count) noexcept { needed_ -= count; }

  /// Delivers a batch, or all that is there, and returns how many. A client may call these.
  std::size_t poll() override;
  std::size_t drain();

  /// A completion is likely.
  void wake() noexcept { demux_->loop().activate(*this); }

  void on_notification();

 protected:
  enum class Interest : std::uint8_t { none, solicited, any };

  /// What must end the worker's sleep.
  [[nodiscard]] virtual Interest interest() const noexcept { return Interest::any; }

  /// The notification that `arm` asked for has come.
  virtual void on_notified() {}

  /// A card cannot narrow a request until it has answered it.
  void arm(Interest interest) noexcept;

  [[nodiscard]] CompletionDemux& demux() const noexcept { return *demux_; }

 private:
  void flush() override {}
  bool prepare_to_park() override;
  bool try_park() override { return poll() == 0; }

  CompletionDemux* demux_;
  IbvCq queue_;
  std::size_t needed_ = 0;
  Interest armed_ = Interest::none;
  /// A nested poll goes on with this batch, which keeps the order.
  std::array<ibv_wc, 32> batch_{};
  std::size_t next_ = 0;
  std::size_t end_ = 0;
};

}  // namespace verbline::detail::ib
