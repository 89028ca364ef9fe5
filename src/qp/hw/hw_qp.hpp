#pragma once

#include <cstdint>
#include <memory>

#include "qp/hw/cm_connection.hpp"
#include "qp/hw/hw_requester.hpp"
#include "qp/hw/hw_responder.hpp"

namespace verbline::detail::hw {

/// A program's RC queue pair, DC initiator or DC target on an RDMA device. It adds nothing to the
/// wire: each WQE is one work request of the device, or an offload that the CPU executes in order.
///
/// This class has the state machine. `HwRequester` serves the send queue, `HwResponder` the receive
/// queue, and `CmConnection` connects through rdma_cm.
///
/// The state `error` is the device's RESET, reached through ERR, because only in RESET is it
/// certain that the device has released every buffer. So flush CQEs only show which WQEs did not
/// finish, and `Qp` completes those WQEs afterwards.
class HwQp final : public HwQpBase, ib::CompletionHandler {
 public:
  /// The slots of the device's send queue beyond `send_capacity`. One is for the flush marker.
  static constexpr std::uint32_t extra_send_slots = awaited_slots + 1;

  /// The capacity that no queue of a QP on `port` can exceed.
  static std::uint32_t max_capacity(const ib::Port& port) noexcept {
    return port.max_qp_wr - std::min(port.max_qp_wr, extra_send_slots);
  }

  static Ref<HwQp> create(IbvDevice& device, std::shared_ptr<HwKeyTable> keys,
                          const QueuePairOptions& options, const QpResources& resources);

  [[nodiscard]] IbvDevice& ibv_device() const noexcept { return static_cast<IbvDevice&>(device()); }
  [[nodiscard]] const DomainKeys& domain_keys() const noexcept override { return *keys_; }

  [[nodiscard]] QueuePairParameters parameters() const override;
  void connect(const QueuePairParameters& peer) override;
  void connect(const ib::CmQpAttrs& attrs);
  Task<PrivateData> cm_connect(IpAddress server, CmConnectOptions options) override;
  Task<> cm_accept(std::unique_ptr<CmRequest> request, PrivateData data) override;

  void refresh() override;
  void reset() override;
  void validate(const Wqe& wqe) const override { requester_.validate(wqe); }
  void reset_stream(std::uint16_t id) override;

 private:
  /// Where the QP is in its life since it was created or last reset.
  struct Lifecycle {
    bool is_connected = false;
    bool has_seen_error = false;
    bool is_halted = false;
  };

  HwQp(IbvDevice& device, std::shared_ptr<HwKeyTable> keys, ib::IbvQp ibv_qp,
       const QueuePairOptions& options, const QpResources& resources);

  void advance() override { requester_.advance(); }
  std::size_t cancel_sent(std::uint64_t id) override { return requester_.cancel_posted(id); }
  void on_resumed() override { requester_.resume(); }
  void halt() override;
  void on_destroyed() noexcept override;

  void on_completion(const ibv_wc& completion) override;
  void on_async_event(ibv_event_type event) override;
  void on_completions_lost(const ib::CqPoller& cq) override;

  void on_connected() noexcept;

  /// The device has put the QP into ERR. Finds the cause if there is one, and enters `error`.
  void on_device_error();
  void destroy_target();
  void wait_for_flush();
  void drain_cqs();
  void read_async_events() { ibv_device().ibv()->async_events().read(); }

  std::shared_ptr<HwKeyTable> keys_;
  ib::IbvQp ibv_qp_;
  HwRequester requester_;
  HwResponder responder_;
  CmConnection cm_;
  Lifecycle lifecycle_;
};

}  // namespace verbline::detail::hw
