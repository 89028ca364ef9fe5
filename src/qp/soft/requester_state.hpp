#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>

#include "qp/soft/requester.hpp"
#include "qp/soft/soft_qp.hpp"

namespace verbline::detail {

/// A line of requests to one peer: its link, and its patience with that peer.
class RequesterState {
 public:
  RequesterState(SoftQp& owner, WqeList& wqe_list) noexcept;
  virtual ~RequesterState() = default;

  [[nodiscard]] SoftQp& owner() const noexcept { return *owner_; }
  [[nodiscard]] WqeList& wqe_list() const noexcept { return *wqe_list_; }

  /// A call ends in one of these two, unless its token is stopped first.
  void attach_requester(EstablishedLink established_link);
  virtual void lose_requester(const Error& cause) = 0;

  // For its requester

  /// What it says in its `hello`.
  [[nodiscard]] virtual std::uint64_t hello_word() const noexcept = 0;

  /// Answers have come, so the next requests may be due.
  virtual void on_responses() = 0;
  void complete_oldest();

  /// Fails the oldest request. The requester is halted.
  virtual void fail_request(const WcStatus& wc_status) = 0;

  /// The oldest request fails with `status` unless `stop_retry_timer` comes in time. Waits for one
  /// request and one reason add up.
  void start_retry_timer(Status status);
  void stop_retry_timer() noexcept;

 protected:
  std::stop_token begin_connect();

  /// The next wait gets all of its time. None is running.
  void reset_retry_time() noexcept { timeout_status_ = Status::success; }

  /// Null until the call has succeeded, and once the link has been dropped.
  [[nodiscard]] const Requester* requester() const noexcept { return requester_.get(); }
  virtual void on_attached() = 0;

  /// Has the requests of its line sent, once it has a link.
  void send_wqes();
  void halt_requester() noexcept;
  void close_requester() noexcept;

 private:
  void on_retry_timeout() { fail_request({.status = timeout_status_}); }

  SoftQp* owner_;
  WqeList* wqe_list_;
  std::stop_source connecting_{std::nostopstate};
  Ref<Requester> requester_;

  Status timeout_status_ = Status::success;
  Clock::duration retry_time_left_{};
  std::optional<Clock::time_point> waiting_since_;
  MemberTimer<RequesterState, &RequesterState::on_retry_timeout> retry_timer_;
};

/// The reason why requests fail, once a link has been lost to `cause`.
std::string unreachable_because(const Error& cause);

}  // namespace verbline::detail
