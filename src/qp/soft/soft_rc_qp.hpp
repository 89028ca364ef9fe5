#pragma once

#include <cstdint>
#include <stop_token>

#include "qp/soft/requester_state.hpp"
#include "qp/soft/soft_qp.hpp"

namespace verbline::detail {

/// An RC QP in software. It has an outgoing link for its own requests, and an incoming link for the
/// peer's requests.
class SoftRcQp final : public SoftQp, public RequesterState {
 public:
  SoftRcQp(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
           const QpResources& resources);

  /// Enters `ready_to_send`. The caller must then connect the outgoing link, and call
  /// `attach_requester` or `lose_requester` unless the returned token has been triggered.
  std::stop_token connect(std::uint32_t peer_number, std::uint32_t peer_psn);

  void reset() override;
  void on_worker_stopped() noexcept override;

 private:
  void lose_requester(const Error& cause) override;
  [[nodiscard]] std::uint64_t hello_word() const noexcept override {
    return soft::identity(number(), psn());
  }
  void on_attached() override;
  void on_responses() override;
  void fail_request(const WcStatus& wc_status) override {
    fail_oldest(wc_status.status, wc_status.why);
  }

  void attach_responder(EstablishedLink established_link) override;
  void on_responder_lost(Responder& responder) override;

  /// Between two resets, the QP executes the requests of only one responder.
  bool accept_requests(Responder& responder) noexcept override;
  [[nodiscard]] bool is_acceptable(const Responder& responder) const noexcept override {
    return state_ == QueuePairState::ready_to_send &&
           (has_accepted_ ? accepted_ == &responder : responder.peer_identity() == peer_);
  }

  /// Executes the local WQEs at the front of the send queue, and has the next WQEs sent.
  void advance() override;
  void halt() override;
  void drop_all(const char* why) noexcept override;
  void note_disconnected();

  /// Enters the error state if a task awaits a receive that no message can complete any more.
  void on_receive_without_peer() override;
  [[nodiscard]] bool may_receive() const noexcept;

  /// The `soft::identity` that the peer's `hello` must have.
  std::uint64_t peer_ = 0;
  Responder* accepted_ = nullptr;
  bool has_accepted_ = false;
  bool disconnected_ = false;
};

}  // namespace verbline::detail
