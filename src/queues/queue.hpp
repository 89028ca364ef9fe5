#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <verbline/queue_pair.hpp>

#include "queues/completions.hpp"
#include "queues/domain.hpp"
#include "queues/receives.hpp"
#include "queues/send_queue.hpp"

namespace verbline::detail {

/// What stands behind a `QueuePair`: its state, and the way of each request to its completion. A
/// derived class carries the requests out, and says how they have ended.
class Queue : public Counted {
 public:
  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] Loop& loop() const noexcept { return device_->loop(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] std::uint32_t psn() const noexcept { return psn_; }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  [[nodiscard]] QueuePairState state() const noexcept { return state_; }
  [[nodiscard]] std::optional<Transport> transport() const noexcept { return transport_; }
  [[nodiscard]] Receives& receives() const noexcept { return *receives_; }

  /// Why it last went into error.
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }

  /// `cause`, as the failure of `operation` on this queue pair.
  [[nodiscard]] Error describe(std::string_view operation, const Error& cause) const;

  [[nodiscard]] bool uses(const Completions& queue) const noexcept {
    return send_completions_.get() == &queue || receive_completions_.get() == &queue;
  }

  /// Catches up with what a card has done meanwhile.
  virtual void refresh() {}

  /// Throws unless it is in the state `init`.
  void check_unconnected() const;

  void post(std::span<const WorkRequest> requests);
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(AwaitedWork& awaited);
  void post(AwaitedReceive& awaited);
  void cancel(AwaitedRequest& awaited, Errc why);

  /// Flushes every request. Those that are awaited are told `why`.
  void enter_error(std::string why);

  virtual void reset();
  virtual void on_worker_stopped() noexcept;
  void disown() noexcept final;

  // For whatever carries its requests out

  SendQueue& sends() noexcept { return sends_; }
  void complete_oldest();
  void fail_oldest(Status status);

  /// It fills in the id and the queue pair.
  void complete_receive(Work::Owner receive, Completion completion, bool solicited);
  void fail_receive(Work::Owner receive, Status status);

 protected:
  /// `receives` is its own queue, or the shared one of `attachments`. A constructor of a derived
  /// class ends by adding it to its device.
  Queue(Device& device, std::uint32_t number, const QueuePairOptions& options,
        Attachments attachments, Ref<Receives> receives);

  /// Has the requests that wait carried out. It is `ready_to_send`.
  virtual void advance() = 0;

  /// It has gone into error. Once this returns, nothing touches the buffers of its requests, and
  /// those that have not been ended are flushed.
  virtual void halt() = 0;

  /// It is being destroyed, and has no requests any more.
  virtual void on_destroyed() noexcept = 0;

  /// Ends every request, the posted ones without a completion, and takes back its completions.
  virtual void drop_all(const char* why) noexcept;

  [[nodiscard]] bool shares_receives() const noexcept { return shares_receives_; }
  [[nodiscard]] bool is_dropping() const noexcept { return dropping_; }

  QueuePairState state_ = QueuePairState::init;
  std::optional<Transport> transport_;
  /// Why no request can reach the peer any more.
  std::optional<std::string> unreachable_;

 private:
  void check_can_send() const;
  void check_own_receives() const;
  void complete_send(Work::Owner work, Status status);
  [[nodiscard]] std::string explain(Status status) const;
  void tell_awaiter(const Work& work, const Completion& completion);
  void flush();

  Ref<Device> device_;
  std::uint32_t number_;
  std::uint32_t psn_ = random_psn();
  QueuePairOptions options_;
  Ref<Completions> send_completions_;
  Ref<Completions> receive_completions_;
  bool shares_receives_;
  Ref<Receives> receives_;
  SendQueue sends_{options_};
  std::string cause_;
  /// Posted requests end without a completion.
  bool dropping_ = false;
};

}  // namespace verbline::detail
