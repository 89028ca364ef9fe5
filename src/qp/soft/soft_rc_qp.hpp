#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>

#include "qp/soft/requester_state.hpp"
#include "qp/soft/soft_qp.hpp"

namespace verbline::detail {

/// An RC QP in software. It has an outgoing link for its own requests, and an incoming link for the
/// peer's requests. Over a network the two may be halves of one connection, which either side has
/// made.
class SoftRcQp final : public SoftQp, public RequesterState {
 public:
  SoftRcQp(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
           const QpResources& resources);

  /// Enters `ready_to_send`. The caller must then give the QP its outgoing link: by `on_connected`,
  /// `use_link_from_peer` or `use_accepted_link`, or else call `on_connect_failed`. The returned
  /// token is triggered once none of that is wanted any more. With `peer_is_remote`, a peer that
  /// cannot be reached may still call this side.
  std::stop_token connect(std::uint32_t peer_number, std::uint32_t peer_psn, bool peer_is_remote);

  /// The two halves of `connect`, as in the transitions to RTR and to RTS. Post no send between
  /// them.
  void accept_from(std::uint32_t peer_number, std::uint32_t peer_psn);
  std::stop_token begin_sending(bool peer_is_remote);

  void on_connected(EstablishedLink established_link) override;

  /// Sends this QP's requests over a connection that the peer has made, if there is one.
  void use_link_from_peer();

  /// Takes the link on which the peer called a listener, for both directions if it can be split.
  void use_accepted_link(EstablishedLink established_link);

  void reset() override;
  void on_worker_stopped() noexcept override;

 private:
  void on_connect_failed(const Error& cause) override;
  void give_up_on_peer();
  void stop_awaiting_link() noexcept;
  void lose_requester(const Error& cause) override;
  [[nodiscard]] std::uint64_t hello_word() const noexcept override {
    return soft::identity(number(), psn());
  }
  void on_attached() override;
  void on_responses() override;
  void fail_request(const WcStatus& wc_status) override;

  void attach_responder(EstablishedLink established_link) override;
  void on_responder_identified() override { use_link_from_peer(); }
  void use_reverse_of(Responder& responder);
  void on_request_ignored(const Responder& responder) override;
  void on_request_arriving() noexcept override;
  void on_lone_request() noexcept override;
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
  bool peer_is_remote_ = false;
  /// The QP is between `accept_from` and `begin_sending`.
  bool only_receives_ = false;
  /// The QP has had no outgoing link since `connect`.
  bool awaits_link_ = false;
  /// Why this side could not reach the peer, while `peer_timer_` waits for the peer to call.
  std::optional<Error> connect_failure_;
  MemberTimer<SoftRcQp, &SoftRcQp::give_up_on_peer> peer_timer_{loop(), *this};
};

}  // namespace verbline::detail
