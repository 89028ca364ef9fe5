#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <verbline/error.hpp>

#include "runtime/loop.hpp"
#include "transport/established_link.hpp"
#include "transport/link.hpp"
#include "transport/rx_state.hpp"
#include "transport/tx_queue.hpp"
#include "util/errors.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {

/// Ends the channel whose frame is being handled.
template <class... Args>
[[noreturn]] void violation(fmt::format_string<Args...> format, Args&&... args) {
  throw make_error(Errc::protocol_error, format, std::forward<Args>(args)...);
}

/// A private copy of a payload that is one struct.
template <class Body>
Body body_of(const FrameHeader& header, Bytes payload) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= whole_frame_limit);
  if (header.size != sizeof(Body)) [[unlikely]] {
    violation("it sent a frame of type {} with {} bytes, not {}", header.type, header.size,
              sizeof(Body));
  }
  Body body;
  std::memcpy(&body, payload.data(), sizeof body);
  return body;
}

/// Drives one link within a loop: polls it, gives it frames when it has room, parks it, and notices
/// when its peer is gone. What the frames mean is the derived class's business.
class LinkDriver : public Poller, protected FrameSink, Watch {
 public:
  /// One that has hung up already.
  explicit LinkDriver(Loop& loop) noexcept : loop_(&loop), tx_queue_(nullptr) {}
  LinkDriver(Loop& loop, EstablishedLink& established_link);
  ~LinkDriver() override { unwatch(); }

  [[nodiscard]] bool has_link() const noexcept { return link_ != nullptr; }

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }

  /// Valid while there is a link.
  [[nodiscard]] Link& link() const noexcept { return *link_; }

  [[nodiscard]] const LinkTraits& traits() const noexcept { return traits_; }
  TxQueue& tx_queue() noexcept { return tx_queue_; }
  RxState& rx_state() noexcept { return rx_state_; }

  /// How often the link has been full.
  [[nodiscard]] std::uint64_t stalls() const noexcept { return stalls_; }

  /// Whether frames are still to be produced, or wait for room in the link.
  [[nodiscard]] bool has_unsent() const noexcept { return dirty_; }

  /// Sends a small frame that never has to wait for room.
  void control(FrameHeader header, Bytes payload = {}) {
    tx_queue_.control(header, payload);
    if (traits_.buffered || tx_queue_.has_control()) {
      want_to_send();
    }
  }

  /// Has `produce` called before this turn ends.
  void want_to_send() noexcept {
    if (has_link()) {
      dirty_ = true;
      loop_->request_flush(*this);
    }
  }

  /// Has `work` called in each turn, until it finds nothing to do.
  void want_to_work() noexcept {
    working_ = true;
    stay_awake();
  }

  /// Polls the link for a while, since an answer is likely.
  void stay_awake() noexcept { loop_->activate(*this); }

 protected:
  /// Puts frames into the output.
  virtual void produce() = 0;

  /// The link borrows no bytes any more. With `drained`, all frames have left this process.
  virtual void on_flushed(bool drained) = 0;

  /// Does a bounded piece of whatever needs no frames. Returns false if there was none.
  virtual bool work() = 0;

  /// A batch of frames has been delivered.
  virtual void on_polled() = 0;

  /// The link has been idle for a while, after heavy use.
  virtual void on_trimmed() noexcept {}

  /// The link is of no more use. This must call `hang_up`.
  virtual void on_broken(const Error& cause) = 0;

  /// Has the link break after `delay`, unless it has been hung up by then.
  void give_up_after(Clock::duration delay);

  /// Sends what fits now, and destroys the link. Not to be called from a frame's handler.
  void hang_up() noexcept;

 private:
  std::size_t poll() final;
  void flush() final;
  bool prepare_to_park() final { return link_->prepare_to_park(dirty_); }
  bool try_park() final;

  void on_payload(Bytes more) final { rx_state_.deliver(more); }
  MutableBytes payload_space() final { return rx_state_.space(); }
  void on_placed(std::size_t count) final { rx_state_.placed(count); }
  bool on_payload_fault() final { return rx_state_.fault(); }
  bool on_activity() noexcept final;

  bool on_event(std::uint32_t events) final;
  void on_grace_over();
  void on_trim_timer();
  std::size_t pump();
  void break_off() noexcept;

  Loop* loop_ = nullptr;
  std::unique_ptr<Link> link_;
  LinkTraits traits_;
  TxQueue tx_queue_;
  RxState rx_state_;
  /// Whether there may be something to send, and whether that only waits for room.
  bool dirty_ = false;
  bool short_of_room_ = false;
  bool working_ = false;
  bool peer_is_dead_ = false;
  /// Whether it has been active since `trim_timer_` was started.
  bool was_active_ = false;
  std::uint64_t stalls_ = 0;
  std::shared_ptr<const Process> process_;
  std::optional<MemberTimer<LinkDriver, &LinkDriver::on_grace_over>> grace_;
  std::optional<MemberTimer<LinkDriver, &LinkDriver::on_trim_timer>> trim_timer_;
  ForkGeneration generation_;
};

}  // namespace verbline::detail
