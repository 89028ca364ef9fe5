#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include <verbline/queue_pair.hpp>

#include "qp/cq.hpp"
#include "qp/domain.hpp"
#include "qp/recv_queue.hpp"
#include "qp/send_queue.hpp"

namespace verbline::detail {

/// The device-independent part of a `QueuePair`: the state machine, posting, flushing, and the
/// delivery of completions to a CQ or to an awaiting task. A derived class executes the WQEs, and
/// reports the status of each.
class Qp : public Counted {
 public:
  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] Loop& loop() const noexcept { return device_->loop(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] std::uint32_t psn() const noexcept { return psn_; }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  [[nodiscard]] QueuePairState state() const noexcept { return state_; }
  [[nodiscard]] std::optional<Transport> transport() const noexcept { return transport_; }
  [[nodiscard]] bool is_encrypted() const noexcept { return is_encrypted_; }
  [[nodiscard]] RecvQueue& receives() const noexcept { return *receives_; }

  /// The private data of the peer, from a listener's handshake.
  [[nodiscard]] const std::vector<std::byte>& private_data() const noexcept {
    return private_data_;
  }
  void set_private_data(std::vector<std::byte> data) noexcept { private_data_ = std::move(data); }

  [[nodiscard]] const std::optional<DcRole>& dc() const noexcept { return dc_; }
  [[nodiscard]] bool is_dc_target() const noexcept { return dc_ && dc_->key; }
  [[nodiscard]] virtual const DomainKeys& domain_keys() const noexcept = 0;

  /// The state that the public API reports. It differs from `state` while the send queue is
  /// drained.
  [[nodiscard]] QueuePairState visible_state() const noexcept {
    return drained_ ? QueuePairState::send_queue_drained : state_;
  }

  /// Why the QP last entered the error state.
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }

  /// Adds the name of `operation` and the QPN to `cause`.
  [[nodiscard]] Error describe(std::string_view operation, const Error& cause) const;

  [[nodiscard]] const Ref<Cq>& send_cq() const noexcept { return send_completions_; }
  [[nodiscard]] const Ref<Cq>& receive_cq() const noexcept { return receive_completions_; }
  [[nodiscard]] bool uses(const Cq& cq) const noexcept {
    return send_completions_.get() == &cq || receive_completions_.get() == &cq;
  }

  /// Updates the state from the hardware, if there is any.
  virtual void refresh() {}

  /// Throws unless the QP is in the state `init`.
  void check_unconnected() const;

  void post(std::span<const WorkRequest> requests);
  /// Takes all `count` WQEs of `posted`, which are from `make_wqe`, or throws and takes none.
  void post(WqeList& posted, std::size_t count);
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(AwaitedSend& awaited);
  void post(AwaitedReceive& awaited);
  void cancel(AwaitedRequest& awaited, Errc why);

  /// Throws if the device cannot execute `wqe`. It is called only for a WQE that has `WqeDetails`.
  virtual void validate(const Wqe& /*wqe*/) const {}

  /// Holds back the WQEs that are posted from now on, and enters the state `send_queue_drained`
  /// once the earlier WQEs have completed. Only for a QP in software that is not DC.
  void drain();
  [[nodiscard]] bool is_draining() const noexcept { return holds_back_ && !drained_; }

  /// These two throw unless the QP is in the state `send_queue_drained`.
  std::size_t cancel_posted(std::uint64_t id);
  void resume();

  // For a DC initiator that is not in error
  virtual void reset_stream(std::uint16_t id);
  [[nodiscard]] virtual std::size_t connection_count() const noexcept { return 0; }

  /// Enters the error state, and flushes every WQE. The errors of awaited requests include `why`.
  void enter_error(std::string why);

  virtual void reset();

  // A software QP reads its PSN when it connects, and its rights and timers at each use.
  void set_psn(std::uint32_t psn) noexcept { psn_ = psn; }
  QueuePairOptions& change_options() noexcept { return options_; }

  virtual void on_worker_stopped() noexcept;
  void disown() noexcept final;

  // For the code that executes WQEs

  SendQueue& sends() noexcept { return sends_; }

  /// `why`, if not empty, replaces the default explanation of `status`.
  void complete_send(Wqe::Owner wqe, Status status, std::string_view why = {});
  void fail_oldest(Status status, std::string_view why = {});

  /// One of this QP's own requests has had a signature error. With signature pipelining, the send
  /// queue then drains before the next fenced WQE.
  void note_signature_error() noexcept { must_drain_ = options_.signature_pipelining; }

  /// Whether the send queue is drained, so that `next` must wait for `resume`. All WQEs before
  /// `next` have completed.
  bool stops_before(const Wqe& next) {
    if (must_drain_ && next.options.fence) [[unlikely]] {
      note_drained();
    }
    return drained_;
  }

  /// Delivers `completion`, with the id and the QPN filled in.
  void complete_receive(Wqe::Owner receive, const Completion& completion, bool solicited,
                        std::string_view why = {}, DatagramSource source = {});
  void fail_receive(Wqe::Owner receive, Status status, std::string_view why = {});

  [[nodiscard]] bool must_drain() const noexcept { return must_drain_; }
  [[nodiscard]] bool shares_receives() const noexcept { return shares_receives_; }
  [[nodiscard]] bool is_dropping() const noexcept { return dropping_; }

 protected:
  /// `receives` is the QP's own receive queue, or the SRQ of `resources`. A derived class must call
  /// `Device::add` at the end of its constructor.
  Qp(Device& device, std::uint32_t number, const QueuePairOptions& options, QpResources resources,
     Ref<RecvQueue> receives);

  /// Starts to execute the WQEs that wait in the send queue. The state is `ready_to_send`.
  virtual void advance() = 0;

  /// The QP has entered the error state. Once this returns, nothing may access the buffers of its
  /// WQEs. The caller then flushes the WQEs that have not completed.
  virtual void halt() = 0;

  /// Called when a task starts to await a receive while `has_lost_peer_` is set.
  virtual void on_receive_without_peer() {}

  /// The QP is being destroyed, and has no WQEs left.
  virtual void on_destroyed() noexcept = 0;

  /// Flushes awaited requests, drops posted requests without a completion, and removes the QP's
  /// completions from its CQs. But see `DcRole::keeps_completions`.
  virtual void drop_all(const char* why) noexcept;

  /// Turns the WQEs with this id that the hardware holds into no-ops, and returns how many there
  /// are.
  virtual std::size_t cancel_sent(std::uint64_t /*id*/) { return 0; }
  virtual void on_resumed() {}
  void note_drained();

  [[nodiscard]] bool has_unpolled_receives() const noexcept {
    return receive_completions_ && receive_completions_->size() != 0;
  }

  /// A text such as "a send failed with ...".
  [[nodiscard]] std::string describe_failure(const Wqe& wqe, Status status,
                                             std::string_view why) const;
  static Error stream_not_in_error(std::uint16_t id);

  QueuePairState state_ = QueuePairState::init;
  std::optional<Transport> transport_;
  bool is_encrypted_ = false;
  /// Set, with the reason, once no request can reach the peer any more.
  std::optional<std::string> unreachable_;
  /// A link to the peer has ended, or could not be made.
  bool has_lost_peer_ = false;

 private:
  [[nodiscard]] bool keeps_completions() const noexcept { return dc_ && dc_->keeps_completions; }
  void check_can_send() const;
  void check_can_post() const;
  void check_own_receives() const;
  void stop_draining() noexcept;
  void check_drained(const char* operation);
  [[nodiscard]] std::string explain(Status status, std::string_view why = {}) const;
  void complete_awaited(const Wqe& wqe, const Completion& completion, std::string_view why = {});
  void fail_awaited(const Wqe& wqe, Status status, std::string_view why);
  void flush();

  Ref<Device> device_;
  std::uint32_t number_;
  std::uint32_t psn_ = random_psn();
  QueuePairOptions options_;
  Ref<Cq> send_completions_;
  Ref<Cq> receive_completions_;
  bool shares_receives_;
  Ref<RecvQueue> receives_;
  std::optional<DcRole> dc_;
  SendQueue sends_{options_.send_capacity};
  /// The WQEs that were posted after `drain`.
  WqeList held_back_;
  bool holds_back_ = false;
  std::string cause_;
  /// Set during `drop_all`, while posted requests get no completion.
  bool dropping_ = false;
  bool must_drain_ = false;
  bool drained_ = false;
  std::vector<std::byte> private_data_;
};

}  // namespace verbline::detail
