#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "qp/soft/soft_qp.hpp"
#include "qp/soft/ud/datagram_port.hpp"

namespace verbline::detail {

/// The destination of a UD QP's WQE, which every such WQE has as its `WqeDetails::device_state`.
struct DatagramTarget final : WqeDetails::DeviceState {
  PeerDevice device;
  std::uint32_t queue_pair = 0;
  /// The QP fills in the source, the immediate value and `solicited`.
  DatagramHead head;
};

/// A UD QP in software. A send completes when its message has been copied, as it does on a card
/// when the packet has left.
class SoftUdQp final : public SoftQp {
 public:
  SoftUdQp(SoftDevice& device, DatagramPort& port, std::uint32_t domain,
           const QueuePairOptions& options, const QpResources& resources);

  /// Starts to send and receive.
  void open() noexcept { state_ = QueuePairState::ready_to_send; }
  void set_qkey(std::uint32_t qkey) noexcept { qkey_ = qkey; }

  /// After a send has failed, later sends are flushed until `clear_send_error`, and receives go on.
  /// That is the state SQE.
  [[nodiscard]] bool has_send_error() const noexcept { return has_send_error_; }
  void clear_send_error() noexcept { has_send_error_ = false; }

  void reset() override;

  // For `DatagramPort`

  /// Whether a datagram should stay in its link for now. That is so for a short time if no receive
  /// is posted while the program has receive completions to poll: it is only behind.
  [[nodiscard]] bool expects_receive();

  /// Returns why the datagram is dropped, or an empty string.
  std::string receive(const DatagramHead& head, Bytes message);

 private:
  void advance() override;
  void halt() override { retry_timer_.stop(); }
  WcStatus send(const Wqe& wqe, const DatagramTarget& target);

  // Datagrams do not arrive on links of the QP's own.
  void attach_responder(EstablishedLink /*established_link*/) override {}
  [[nodiscard]] bool is_acceptable(const Responder& /*responder*/) const noexcept override {
    return false;
  }

  DatagramPort* port_;
  std::uint32_t qkey_ = 0;
  bool has_send_error_ = false;
  std::optional<Clock::time_point> empty_since_;
  CopyPolicy copy_policy_{loop()};
  MemberTimer<SoftUdQp, &SoftUdQp::advance> retry_timer_{loop(), *this};
};

}  // namespace verbline::detail
