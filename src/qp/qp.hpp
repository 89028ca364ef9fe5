#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <verbline/queue_pair.hpp>

#include "qp/cq.hpp"
#include "qp/domain.hpp"
#include "qp/recv_queue.hpp"
#include "qp/send_queue.hpp"

namespace verbline::detail {

/// What stands behind a `QueuePair`: its state, and the way of each request to its completion. A
/// derived class carries the requests out, and says how they have ended.
class Qp : public Counted {
 public:
  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] Loop& loop() const noexcept { return device_->loop(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] std::uint32_t psn() const noexcept { return psn_; }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  [[nodiscard]] QueuePairState state() const noexcept { return state_; }
  [[nodiscard]] std::optional<Transport> transport() const noexcept { return transport_; }
  [[nodiscard]] RecvQueue& receives() const noexcept { return *receives_; }

  [[nodiscard]] const std::optional<DcRole>& dc() const noexcept { return dc_; }
  [[nodiscard]] virtual const DomainKeys& domain_keys() const noexcept = 0;

  /// The state as a program sees it.
  [[nodiscard]] QueuePairState visible_state() const noexcept {
    return drained_ ? QueuePairState::send_queue_drained : state_;
  }

  /// Why it last went into error.
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }

  /// `cause`, as the failure of `operation` on this queue pair.
  [[nodiscard]] Error describe(std::string_view operation, const Error& cause) const;

  [[nodiscard]] bool uses(const Cq& cq) const noexcept {
    return send_completions_.get() == &cq || receive_completions_.get() == &cq;
  }

  /// Catches up with what a card has done meanwhile.
  virtual void refresh() {}

  /// Throws unless it is in the state `init`.
  void check_unconnected() const;

  void post(std::span<const WorkRequest> requests);
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(AwaitedSend& awaited);
  void post(AwaitedReceive& awaited);
  void cancel(AwaitedRequest& awaited, Errc why);

  /// Throws if the device cannot carry out a request that has details.
  virtual void validate(const Wqe& /*wqe*/) const {}

  /// These two throw unless its send queue is drained.
  std::size_t cancel_posted(std::uint64_t id);
  void resume();

  // Of a DC initiator that is not in error
  virtual void reset_stream(std::uint16_t id);
  [[nodiscard]] virtual std::size_t connection_count() const noexcept { return 0; }

  /// Flushes every request. Those that are awaited are told `why`.
  void enter_error(std::string why);

  virtual void reset();
  virtual void on_worker_stopped() noexcept;
  void disown() noexcept final;

  // For whatever carries its requests out

  SendQueue& sends() noexcept { return sends_; }

  /// `why` takes the place of what the status alone would explain.
  void complete_send(Wqe::Owner wqe, Status status, std::string_view why = {});
  void fail_oldest(Status status, std::string_view why = {});

  /// One of its own requests has met a wrong field.
  void note_signature_error() noexcept { must_drain_ = options_.signature_pipelining; }

  /// Whether `next`, with all before it completed, has to wait for `resume`.
  bool stops_before(const Wqe& next) {
    if (must_drain_ && next.options.fence) [[unlikely]] {
      note_drained();
    }
    return drained_;
  }

  /// It fills in the id and the queue pair.
  void complete_receive(Wqe::Owner receive, Completion completion, bool solicited,
                        std::string_view why = {});
  void fail_receive(Wqe::Owner receive, Status status, std::string_view why = {});

 protected:
  /// `receives` is its own queue, or the shared one of `resources`. A constructor of a derived
  /// class ends by adding it to its device.
  Qp(Device& device, std::uint32_t number, const QueuePairOptions& options, QpResources resources,
     Ref<RecvQueue> receives);

  /// Has the requests that wait carried out. It is `ready_to_send`.
  virtual void advance() = 0;

  /// It has gone into error. Once this returns, nothing touches the buffers of its requests, and
  /// those that have not been ended are flushed.
  virtual void halt() = 0;

  /// A task awaits a receive, while `has_lost_peer_` is set.
  virtual void on_receive_without_peer() {}

  /// It is being destroyed, and has no requests any more.
  virtual void on_destroyed() noexcept = 0;

  /// Ends every request, the posted ones without a completion, and takes back its completions.
  virtual void drop_all(const char* why) noexcept;

  /// Has the requests with this id that a card holds do nothing, and gives their number.
  virtual std::size_t cancel_sent(std::uint64_t /*id*/) { return 0; }
  virtual void on_resumed() {}
  void note_drained();

  /// As in "a send failed with ...".
  [[nodiscard]] std::string describe_failure(const Wqe& wqe, Status status,
                                             std::string_view why) const;
  static Error stream_not_in_error(std::uint16_t id);

  [[nodiscard]] bool must_drain() const noexcept { return must_drain_; }
  [[nodiscard]] bool shares_receives() const noexcept { return shares_receives_; }
  [[nodiscard]] bool is_dropping() const noexcept { return dropping_; }

  QueuePairState state_ = QueuePairState::init;
  std::optional<Transport> transport_;
  /// Why no request can reach the peer any more.
  std::optional<std::string> unreachable_;
  /// A link to the peer has ended, or could not be made.
  bool has_lost_peer_ = false;

 private:
  void check_can_send() const;
  void check_own_receives() const;
  void check_drained(const char* operation);
  [[nodiscard]] std::string explain(Status status, std::string_view why = {}) const;
  void complete_awaited(const Wqe& wqe, const Completion& completion, std::string_view why = {});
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
  std::string cause_;
  /// Posted requests end without a completion.
  bool dropping_ = false;
  bool must_drain_ = false;
  bool drained_ = false;
};

}  // namespace verbline::detail
