#pragma once

#include <rdma/rdma_cma.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "qp/hw/ibv_device.hpp"

// Connecting through rdma_cm. Its ids own no queue pair: it only supplies the attributes of ours.

namespace verbline::detail::hw {

class HwQp;

/// An id of rdma_cm with an event channel of its own, whose events wait here for a task. All but
/// `next` needs the worker lock.
class CmId final : public Hook<IbvDevice>, Watch {
 public:
  using Id = Owned<rdma_cm_id, rdma_destroy_id>;

  /// A copy of an event, which has been acknowledged.
  struct Event {
    rdma_cm_event_type type = RDMA_CM_EVENT_ADDR_ERROR;
    int status = 0;
    PrivateData data;
    /// Of a request.
    std::unique_ptr<CmId> caller;
  };

  /// It makes an id, unless it is given a caller's.
  CmId(IbvDevice& device, Id caller);
  ~CmId() override { close("it was destroyed"); }

  /// Throws `closed` once it is.
  [[nodiscard]] rdma_cm_id* get() const;

  /// Waits for the oldest event. Cancelling consumes none.
  Task<Event> next();

  /// From now on, the peer's leaving is an event of that queue pair, and puts it into error. The
  /// queue pair closes this before it goes.
  void report_to(std::uint32_t queue_pair);

  /// Disconnects or rejects. `why` is a literal.
  void close(const char* why) noexcept;

 private:
  bool on_event(std::uint32_t events) override;
  void take(Event event);

  IbvDevice* device_;
  Loop* loop_;
  Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
  CloseOnFork channel_on_fork_{channel_->fd};
  Id id_;
  const char* closed_because_ = nullptr;
  std::optional<std::uint32_t> queue_pair_;
  std::deque<Event> events_;
  Condition changed_;
};

Ref<CmListener> listen_by_cm(IbvDevice& device, const IpAddress& address);

Task<PrivateData> call_by_cm(Ref<HwQp> queue, IpAddress listener, CmCall how);
Task<> answer_by_cm(Ref<HwQp> queue, std::unique_ptr<CmRequest> request, PrivateData data);

}  // namespace verbline::detail::hw
