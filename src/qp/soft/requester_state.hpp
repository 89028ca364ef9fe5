#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "qp/soft/requester.hpp"
#include "qp/soft/soft_qp.hpp"

namespace verbline::detail {

/// Requester state for one peer: the list of WQEs, the link, and the retry and RNR timer. An RC QP
/// has one such state, and a DC initiator has one for each connection.
class RequesterState {
 public:
  RequesterState(SoftQp& owner, WqeList& wqe_list) noexcept;
  virtual ~RequesterState() = default;

  [[nodiscard]] SoftQp& owner() const noexcept { return *owner_; }
  [[nodiscard]] WqeList& wqe_list() const noexcept { return *wqe_list_; }

  /// An attempt to connect ends with one of these two, unless its stop token is triggered first.
  virtual void on_connected(EstablishedLink established_link) {
    attach_requester(std::move(established_link));
  }
  virtual void on_connect_failed(const Error& cause) { lose_requester(cause); }

  /// Whether the oldest WQE waits for the peer to post a receive, or has no link to wait for.
  [[nodiscard]] bool is_blocked() const noexcept {
    return requester_ ? timeout_status_ == Status::rnr_retries_exceeded : !link_failure_.empty();
  }

  /// The link could not be made, or has broken.
  virtual void lose_requester(const Error& cause) = 0;

  // For `Requester`

  /// The word of the `hello` frame.
  [[nodiscard]] virtual std::uint64_t hello_word() const noexcept = 0;

  /// Whether the ACK of an unsignalled WQE has an effect that the program can see.
  [[nodiscard]] bool needs_every_ack() const noexcept {
    return owner_->options().signal_all || owner_->dc();
  }

  /// Responses have arrived, so more WQEs may be ready to run.
  virtual void on_responses() = 0;
  void complete_oldest();

  /// Fails the oldest WQE, and halts the requester.
  virtual void fail_request(const WcStatus& wc_status) = 0;

  /// Fails the oldest WQE with `status` unless `stop_retry_timer` is called in time. Several waits
  /// for the same WQE and the same `status` share one timeout.
  void start_retry_timer(Status status);
  void stop_retry_timer() noexcept;

 protected:
  /// Returns the stop token for a new attempt to connect. `close_requester` triggers the token.
  std::stop_token begin_connect();

  /// Also ends any attempt to connect.
  void attach_requester(EstablishedLink established_link);

  /// Gives the next wait the full timeout. The timer must not be running.
  void reset_retry_time() noexcept { timeout_status_ = Status::success; }

  /// Null until the link is connected, and after the link has been closed.
  [[nodiscard]] const Requester* requester() const noexcept { return requester_.get(); }
  virtual void on_attached() = 0;

  /// Has the unsent WQEs sent. Without a link, starts the retry timer instead.
  void send_wqes();
  /// The peer's ACK and its reply come on different links, and a card would report the ACK first.
  void read_ack_before_reply() noexcept {
    if (requester_ && requester_->awaits_ack()) {
      requester_->read_latest_ack();
    }
  }
  void halt_requester() noexcept;
  void close_requester() noexcept;

  /// Closes the link, and lets each request wait for its retries to run out, as on a card. Programs
  /// rely on that time: to get the peer's last requests, and to exit before one of their own fails.
  void retry_until_timeout(const Error& cause);

 private:
  void on_retry_timeout() { fail_request({.status = timeout_status_, .why = link_failure_}); }

  SoftQp* owner_;
  WqeList* wqe_list_;
  std::stop_source connecting_{std::nostopstate};
  Ref<Requester> requester_;
  /// Set by `retry_until_timeout`, until there is a new attempt to connect or a link.
  std::string link_failure_;

  Status timeout_status_ = Status::success;
  Clock::duration retry_time_left_{};
  std::optional<Clock::time_point> waiting_since_;
  MemberTimer<RequesterState, &RequesterState::on_retry_timeout> retry_timer_;
};

/// The explanation for WQEs that fail after the link was lost because of `cause`.
std::string unreachable_because(const Error& cause);

}  // namespace verbline::detail
