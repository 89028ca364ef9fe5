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

/// Throws `protocol_error`, which ends the connection whose frame is being handled.
template <class... Args>
[[noreturn]] void violation(fmt::format_string<Args...> format, Args&&... args) {
  throw make_error(Errc::protocol_error, format, std::forward<Args>(args)...);
}

/// Copies a payload that consists of one struct, so that the peer cannot change it any more. A
/// payload of another size is a protocol error.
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

/// Drives one link within a loop: polls the link, sends frames when it has room, parks it when it
/// is idle, and detects the exit of the peer's process. The derived class implements the protocol.
class LinkDriver : public Poller, protected FrameSink, Watch {
 public:
  /// Makes a driver without a link, as after `hang_up`.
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

  /// Sends a small frame. If the link is full, the frame is queued, so this never fails.
  void control(FrameHeader header, Bytes payload = {}) {
    tx_queue_.control(header, payload);
    if (traits_.buffered || tx_queue_.has_control()) {
      want_to_send();
    }
  }

  /// Schedules a call of `produce` before the end of this iteration of the loop.
  void want_to_send() noexcept {
    if (has_link()) {
      dirty_ = true;
      loop_->request_flush(*this);
    }
  }

  /// Schedules a call of `work` in each iteration of the loop, until `work` returns false.
  void want_to_work() noexcept {
    working_ = true;
    stay_awake();
  }

  /// Keeps the loop polling the link for a while, because a response is likely.
  void stay_awake() noexcept { loop_->activate(*this); }

 protected:
  /// Puts outgoing frames into `tx_queue`.
  virtual void produce() = 0;

  /// The link has been flushed, and no longer refers to the buffers given to `gather`. With
  /// `drained`, the link holds no more frames.
  virtual void on_flushed(bool drained) = 0;

  /// Does a bounded amount of the work that needs no frames, such as a bulk copy. Returns false if
  /// there was no such work.
  virtual bool work() = 0;

  /// A batch of frames has been delivered.
  virtual void on_polled() = 0;

  /// The link has been trimmed, because it was idle for a while after heavy use.
  virtual void on_trimmed() noexcept {}

  /// The link has failed. The override must call `hang_up`.
  virtual void on_broken(const Error& cause) = 0;

  /// Breaks the link after `delay`, unless `hang_up` has been called by then.
  void break_after(Clock::duration delay);

  /// Sends the frames that the link has room for now, and destroys the link. Do not call this from
  /// a frame handler.
  void hang_up() noexcept;

 private:
  std::size_t poll() final;
  void flush() final;
  bool prepare_to_park() final { return link_->prepare_to_park(dirty_); }
  bool try_park() final;

  void on_payload(Bytes more) final { rx_state_.deliver(more); }
  MutableBytes payload_space() final { return rx_state_.space(); }
  [[nodiscard]] bool payload_space_may_fault() const noexcept final {
    return rx_state_.space_may_fault();
  }
  void on_placed(std::size_t count) final { rx_state_.placed(count); }
  bool on_payload_fault() final { return rx_state_.fault(); }
  bool on_activity() noexcept final;
  void on_requests_elsewhere() noexcept final {
    want_to_send();
    loop_->flush_before_tasks();
  }

  bool on_event(std::uint32_t events) final;
  void on_grace_over();
  void on_trim_timer();
  std::size_t send_pending();
  void break_on_exception() noexcept;

  Loop* loop_ = nullptr;
  std::unique_ptr<Link> link_;
  LinkTraits traits_;
  TxQueue tx_queue_;
  RxState rx_state_;
  /// `dirty_`: there may be something to send. `short_of_room_`: sending waits only for room in the
  /// link.
  bool dirty_ = false;
  bool short_of_room_ = false;
  bool working_ = false;
  bool peer_is_dead_ = false;
  /// Whether the link has been active since `trim_timer_` was started.
  bool was_active_ = false;
  std::uint64_t stalls_ = 0;
  std::shared_ptr<const Process> process_;
  std::optional<MemberTimer<LinkDriver, &LinkDriver::on_grace_over>> grace_;
  std::optional<MemberTimer<LinkDriver, &LinkDriver::on_trim_timer>> trim_timer_;
  ForkGeneration generation_;
};

}  // namespace verbline::detail
