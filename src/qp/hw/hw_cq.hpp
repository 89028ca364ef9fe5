#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "ib/cq_poller.hpp"
#include "qp/cq.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail::hw {

/// Deletes an object whose members the progress thread can reach, with the worker lock held.
template <class T>
void delete_with_lock(T* object, Loop& loop) noexcept {
  const Ref<Loop> keep(loop);
  const WorkerGuard locked(loop);
  delete object;
}

/// The public status for the status of a failed CQE.
inline Status to_status(ibv_wc_status status) noexcept {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR:
      return Status::local_length_error;
    case IBV_WC_LOC_QP_OP_ERR:
      return Status::local_operation_error;
    case IBV_WC_LOC_PROT_ERR:
      return Status::local_protection_error;
    case IBV_WC_WR_FLUSH_ERR:
      return Status::flushed;
    case IBV_WC_MW_BIND_ERR:
      return Status::window_bind_error;
    case IBV_WC_LOC_ACCESS_ERR:
      return Status::local_access_error;
    case IBV_WC_REM_INV_REQ_ERR:
      return Status::remote_invalid_request;
    case IBV_WC_REM_ACCESS_ERR:
      return Status::remote_access_error;
    case IBV_WC_REM_OP_ERR:
      return Status::remote_operation_error;
    case IBV_WC_RETRY_EXC_ERR:
      return Status::retries_exceeded;
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return Status::rnr_retries_exceeded;
    default:
      return Status::device_error;
  }
}

/// A count of the WQEs that have been posted to the device and have not completed.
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
  /// The WQEs among `all` that a task awaits.
  std::size_t awaited = 0;
};

/// A hardware CQ for the program's queue pairs. It wakes a sleeping worker only while those have
/// outstanding WQEs.
class QpCqPoller : public ib::CqPoller {
 public:
  using CqPoller::CqPoller;

  /// Reserves CQEs for a QP that takes up to `depth` receives from the receive queue with the
  /// number `queue`. QPs that share an SRQ need the room only once.
  void reserve_receives(std::uint32_t queue, std::size_t depth) {
    if (qp_counts_[queue]++ == 0) {
      reserve(depth);
    }
  }
  void unreserve_receives(std::uint32_t queue, std::size_t depth) noexcept {
    if (const auto found = qp_counts_.find(queue); --found->second == 0) {
      qp_counts_.erase(found);
      unreserve(depth);
    }
  }

  Outstanding outstanding;

 protected:
  [[nodiscard]] Interest interest() const noexcept override {
    return outstanding.all != 0 ? Interest::any : Interest::none;
  }

 private:
  /// For each receive queue, how many QPs complete its receives here.
  std::unordered_map<std::uint32_t, std::size_t> qp_counts_;
};

/// A `CompletionQueue` on a device.
///
/// A CQE does not say whether its message was solicited; only the kind of notification does. So the
/// CQ is armed for solicited CQEs whenever nothing in the worker needs to be woken by other CQEs.
class HwCq final : public Cq, public QpCqPoller {
 public:
  HwCq(Device& device, ib::CompletionDemux& demux, std::size_t capacity)
      : Cq(device, capacity), QpCqPoller(demux, capacity) {}

  void request_notification(NotifyOn which) override {
    // CQEs and notifications from before this call must not satisfy it.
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
    const bool solicited_only =
        notify_on() == NotifyOn::solicited && outstanding.awaited == 0 && !is_awaited();
    return solicited_only ? Interest::solicited : Interest::any;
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
