#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>
#include <verbline/queue_pair.hpp>

#include "engine/completions.hpp"
#include "engine/receives.hpp"
#include "engine/requester.hpp"
#include "engine/responder.hpp"
#include "engine/send_queue.hpp"

namespace verbline::detail {

/// The queues that a queue pair is made with. Any may be null.
struct Attachments {
  Ref<Completions> send_completions;
  Ref<Completions> receive_completions;
  Ref<Receives> shared_receives;
};

/// What stands behind a `QueuePair`: its state, and the way of each request to its completion.
///
/// Going into error drops no link, since that happens while links are being polled.
class Queue final : public Counted {
 public:
  /// `options` have been checked, and their pointers are not used.
  Queue(const Domain& domain, const QueuePairOptions& options, Attachments attachments);

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] Loop& loop() const noexcept { return device_->loop(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] std::uint32_t psn() const noexcept { return psn_; }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  [[nodiscard]] QueuePairState state() const noexcept { return state_; }
  [[nodiscard]] std::optional<Transport> transport() const noexcept { return transport_; }

  /// Why it last went into error.
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }

  /// `cause`, as the failure of `operation` on this queue pair.
  [[nodiscard]] Error describe(std::string_view operation, const Error& cause) const;

  // Requests, in queue.cpp

  void post(std::span<const WorkRequest> requests);
  void post(std::span<const ReceiveWorkRequest> requests);
  void post(AwaitedWork& awaited);
  void post(AwaitedReceive& awaited);
  void cancel(AwaitedRequest& awaited, Errc why);

  /// Flushes every request. Those that are awaited are told `why`.
  void enter_error(std::string why);

  // Connecting, in queue_links.cpp

  /// Lets callers in that know the secret or, with `raw`, the number and the PSN.
  const Secret& open(bool raw);

  /// Throws unless it is in the state `init`.
  void check_unconnected() const;

  /// Takes it to `ready_to_send`. Until the token is stopped, it expects one `attach_requester` or
  /// `lose_requester`.
  std::stop_token connect(std::uint32_t peer_number, std::uint32_t peer_psn);
  void attach_requester(Wire wire);
  void lose_requester(const Error& cause);
  void attach_responder(Wire wire);
  void lose_responder(Responder& responder);

  void reset() noexcept;
  void on_worker_stopped() noexcept;
  void disown() noexcept override;

  // For its requester

  SendQueue& sends() noexcept { return sends_; }
  [[nodiscard]] Walk walk(const Work& work) const noexcept {
    return {device_->keys(), domain_, work};
  }

  /// Carries out the local requests that have come to the front, and has the next ones sent.
  void advance();
  void complete_oldest();
  void fail_oldest(Status status);

  /// The oldest request fails with `status` unless `stop_waiting` comes in time. Waits for one
  /// request and one reason add up.
  void wait_for_peer(Status status);
  void stop_waiting() noexcept;

  // For its responders

  /// Whether the requests of `responder` are to be carried out. Between two resets, only one's are.
  bool admit(Responder& responder) noexcept;
  [[nodiscard]] bool would_admit(const Responder& responder) const noexcept {
    return state_ == QueuePairState::ready_to_send &&
           (has_admitted_ ? admitted_ == &responder : responder.caller() == peer_);
  }
  [[nodiscard]] Receives& receives() const noexcept { return *receives_; }
  [[nodiscard]] Reach reach(RemoteAddress start, std::uint64_t length,
                            MemoryAccess wanted) const noexcept {
    return device_->keys().remote(domain_, windows_, start, length, wanted);
  }
  bool invalidate(std::uint32_t key) noexcept { return device_->keys().invalidate(windows_, key); }

  /// It fills in the id and the queue pair.
  void complete_receive(Work::Owner receive, Completion completion, bool solicited);
  void fail_receive(Work::Owner receive, Status status);

  [[nodiscard]] bool uses(const Completions& queue) const noexcept {
    return send_completions_.get() == &queue || receive_completions_.get() == &queue;
  }

 private:
  void check_can_send() const;
  void check_own_receives() const;
  void complete_send(Work::Owner work, Status status);
  [[nodiscard]] std::string explain(Status status) const;
  void tell_awaiter(const Work& work, const Completion& completion);
  void flush();
  void on_patience_spent();

  void drop_all(const char* why) noexcept;
  void drop_responder(Responder& responder) noexcept;
  void drop_requester() noexcept;
  void drop_responders() noexcept;
  void note_disconnected();

  Ref<Device> device_;
  std::uint32_t domain_;
  QueuePairOptions options_;
  Ref<Completions> send_completions_;
  Ref<Completions> receive_completions_;
  bool shares_receives_;
  Ref<Receives> receives_;
  SendQueue sends_{options_};
  BoundWindows windows_;
  QueuePairState state_ = QueuePairState::init;
  std::string cause_;
  /// Posted requests end without a completion.
  bool dropping_ = false;

  std::uint32_t psn_;
  QueuePass pass_;
  std::uint32_t number_;
  std::uint64_t peer_ = 0;
  std::stop_source dialling_{std::nostopstate};
  Ref<Requester> requester_;
  std::optional<Transport> transport_;
  /// Why no request can reach the peer any more.
  std::optional<std::string> unreachable_;
  std::vector<Ref<Responder>> responders_;
  Responder* admitted_ = nullptr;
  bool has_admitted_ = false;
  bool disconnected_ = false;

  Status waiting_with_ = Status::success;
  Clock::duration patience_left_{};
  std::optional<Clock::time_point> waiting_since_;
  MemberTimer<Queue, &Queue::on_patience_spent> patience_;
};

}  // namespace verbline::detail
