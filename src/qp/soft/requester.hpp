#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "qp/soft/direct_chooser.hpp"
#include "qp/soft/frames.hpp"
#include "qp/soft/qp_link.hpp"
#include "qp/soft/send_window.hpp"

namespace verbline::detail {

class RequesterState;
struct WcStatus;

/// The requester side of a software QP's link. It sends WQEs as frames, and completes the WQEs as
/// the responses arrive.
class Requester final : public QpLink {
 public:
  Requester(Loop& loop, EstablishedLink& established_link, RequesterState& state);

  /// Stops sending and completing WQEs for good, because the QP is about to flush them.
  void halt() noexcept;

  /// Completes the WQEs that the peer has acknowledged, ahead of the next poll of the link.
  void read_latest_ack() noexcept;
  [[nodiscard]] bool awaits_ack() const noexcept { return acks_are_urgent_; }

  /// The fast path. On a link that is not buffered, it sends the unsent WQEs without waiting for a
  /// flush, as long as they are plain short messages. Returns whether it has sent them all.
  bool send_at_once();

 private:
  bool on_frame(const FrameHeader& header, Bytes payload) override;
  void on_polled() override;
  void produce() override;
  void on_lost(const Error& cause) override;
  void frame_ended() override;

  // Sending. These return whether `produce` should continue.
  bool send_next_wqe();
  bool send_short_messages();
  bool send_short_message(const Wqe& wqe);
  bool send_head(Wqe& wqe);
  /// The key of the WQE's buffer if the WQE can be a direct request, or else a key of zero.
  RemoteKey key_for_direct(const Wqe& wqe);
  bool send_data();
  bool send_probe(const Wqe& wqe);
  /// Fails `wqe` with a local error, once all WQEs before it have completed.
  bool fail_in_order(const WcStatus& wc_status, const Wqe& wqe);

  /// No ACK is urgent while the WQEs in flight are all unsignalled.
  void set_acks_urgent(bool are_urgent) noexcept {
    if (std::exchange(acks_are_urgent_, are_urgent) != are_urgent) {
      link().set_latest_urgent(are_urgent);
    }
  }

  [[nodiscard]] QpKeyScope scope_of(const Wqe& wqe) noexcept;
  /// The status of `wqe`, one of whose own buffers has failed with `status`.
  [[nodiscard, gnu::cold]] WcStatus local_failure(const Wqe& wqe, MkeyStatus status);
  void report_signature_error(bool has_error) const noexcept;

  // Responses

  void complete_acked(const Wqe& oldest);
  /// Completes the requests before the request `number`.
  void complete_before(std::uint64_t number);
  /// The same, and returns the request `number`, which must be in flight.
  Wqe& complete_before_in_flight(std::uint64_t number);
  /// The same for a NAK or an RNR NAK, which may answer a probe for a request that is not in
  /// flight.
  void complete_before_nak(std::uint64_t number);
  void on_result(const FrameHeader& header, Bytes payload);
  void on_nak(std::uint64_t number, std::uint8_t flags);
  void on_rnr_nak(std::uint64_t number, Status status);
  void complete_dropped();

  RequesterState* state_;
  /// The number of the oldest request in flight.
  std::uint64_t oldest_ = 0;
  /// The number of reads and atomics in flight, apart from direct requests.
  std::size_t fetches_ = 0;
  /// How many calls of `send_at_once` in a row have left their WQEs for later.
  std::uint32_t held_back_ = 0;
  /// The iteration of the loop in which `send_at_once` was last called.
  std::uint64_t sent_in_ = UINT64_MAX;
  /// How many more long requests go in frames, because the responder has asked for that.
  std::uint32_t framed_left_ = 0;
  bool acks_are_urgent_ = false;
  bool halted_ = false;
  /// An `rnr_nak` has arrived, and its `resume` has not.
  bool awaits_resume_ = false;
  bool restart_due_ = false;
  /// A `probe` is unanswered.
  bool probing_ = false;
  SendWindow window_;
  DirectChooser direct_chooser_;

  /// The newest request in flight, while `source_` has more of its payload to send.
  const Wqe* sending_ = nullptr;
  QpSource source_;

  /// How many bytes of the oldest request's result are in the frames that have begun to arrive.
  std::uint64_t result_bytes_ = 0;
};

}  // namespace verbline::detail
