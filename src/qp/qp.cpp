#include "qp/qp.hpp"

#include <utility>

#include "qp/make_wqe.hpp"
#include "util/errors.hpp"

namespace verbline::detail {
namespace {

std::string_view default_explanation(Status status) noexcept {
  switch (status) {
    case Status::local_length_error:
      return "the length of its buffers does not fit the message";
    case Status::local_protection_error:
      return "the key, the range or the rights of one of its buffers were refused";
    case Status::local_access_error:
      return "the key, the range or the rights of the peer's write were refused";
    case Status::window_bind_error:
      return "the window cannot be bound, or invalidated, in that way";
    case Status::remote_invalid_request:
      return "the peer's queue pair forbids it, its receive is too small, or the word is unaligned";
    case Status::remote_access_error:
      return "the peer refused the key, the range or the rights";
    case Status::remote_operation_error:
      return "the peer's receive has a bad buffer";
    case Status::rnr_retries_exceeded:
      return "the peer posted no receive in time";
    case Status::local_operation_error:
      return "the device could not carry the request out, as when one of its keys is wrong";
    case Status::device_error:
      return "the device has failed, or the peer's answer made no sense to it";
    default:
      return "the peer did not take it in time: it is in error, or not connected to this one";
  }
}

void count_completion(const Completion& completion, std::uint64_t& successes, std::uint64_t& bytes,
                      std::uint64_t& failures) noexcept {
  if (completion.status == Status::success) [[likely]] {
    ++successes;
    bytes += completion.length;
  } else if (completion.status != Status::flushed) {
    ++failures;
  }
}

template <class Request>
void start_awaited(Request& request, const char* operation) {
  if (!request.qp) {
    request.fail(empty_handle(operation, "queue pair"));
    return;
  }
  Qp& qp = *request.qp;
  const WorkerGuard locked(qp.loop());
  if (!qp.device().is_running()) {
    request.fail(stopped_error(operation, Errc::closed));
    return;
  }
  try {
    qp.post(request);
  } catch (const Error& error) {
    request.fail(qp.describe(operation, error));
  }
}

}  // namespace

void AwaitedSend::start() { start_awaited(*this, "execute"); }

void AwaitedReceive::start() { start_awaited(*this, "receive"); }

void AwaitedRequest::stop(Errc why) {
  const WorkerGuard locked(qp->loop());
  if (!done()) {
    qp->cancel(*this, why);
  }
}

Qp::Qp(Device& device, std::uint32_t number, const QueuePairOptions& options, QpResources resources,
       Ref<RecvQueue> receives)
    : device_(device),
      number_(number),
      options_(options),
      send_completions_(std::move(resources.send_completions)),
      receive_completions_(std::move(resources.receive_completions)),
      shares_receives_(resources.shared_receives),
      receives_(std::move(receives)),
      dc_(resources.dc) {}

Error Qp::describe(std::string_view operation, const Error& cause) const {
  return in_context(fmt::format("{} on queue pair {:#x}", operation, number_), cause);
}

void Qp::check_unconnected() const {
  if (state_ != QueuePairState::init) {
    throw describe("connect",
                   make_error(Errc::invalid_argument, "it is in the state {}; reset it first",
                              to_string(visible_state())));
  }
}

void Qp::check_can_send() const {
  if (state_ == QueuePairState::init) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "it is in the state init; connect it first");
  }
}

void Qp::check_own_receives() const {
  if (shares_receives_) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "it takes its receives from a shared queue");
  }
}

inline void Qp::check_can_post() const {
  check_can_send();
  if (!send_completions_) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "its options name no {}",
                     dc_ ? "completions" : "send_completions");
  }
}

void Qp::post(std::span<const WorkRequest> requests) {
  check_can_post();
  WqeList posted;
  for (const WorkRequest& request : requests) {
    posted.add(make_wqe(*this, Internals::of(request)));
  }
  post(posted, requests.size());
}

void Qp::post(WqeList& posted, std::size_t count) {
  check_can_post();
  sends_.take_slots(count);
  (holds_back_ ? held_back_ : sends_).append(posted);
  state_ == QueuePairState::error ? flush() : advance();
}

void Qp::post(AwaitedSend& awaited) {
  check_can_send();
  sends_.add(Wqe::Owner(&attach_awaiter(make_wqe(*this, awaited.request), awaited)));
  state_ == QueuePairState::error ? flush() : advance();
}

void Qp::post(std::span<const ReceiveWorkRequest> requests) {
  check_own_receives();
  if (!receive_completions_) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "its options name no receive_completions");
  }
  receives_->post(requests);
  if (state_ == QueuePairState::error) [[unlikely]] {
    flush();
  }
}

void Qp::post(AwaitedReceive& awaited) {
  check_own_receives();
  receives_->post(awaited);
  if (state_ == QueuePairState::error) [[unlikely]] {
    flush();
  } else if (has_lost_peer_) [[unlikely]] {
    on_receive_without_peer();
  }
}

void Qp::cancel(AwaitedRequest& awaited, Errc why) {
  awaited.wqe->awaiter = nullptr;
  awaited.fail(describe(to_string(awaited.wqe->wc_opcode), plain_error(why)));
  enter_error("one of its requests was cancelled");
}

void Qp::note_drained() {
  if (!std::exchange(drained_, true)) {
    device_->report(AsyncEvent::Kind::send_queue_drained, number_);
  }
}

void Qp::drain() {
  holds_back_ = true;
  if (sends_.empty()) {
    note_drained();
  }
}

void Qp::check_drained(const char* operation) {
  refresh();
  if (!drained_) {
    throw describe(operation,
                   make_error(Errc::invalid_argument, "it is in the state {}, not {}",
                              to_string(state_), to_string(QueuePairState::send_queue_drained)));
  }
}

std::size_t Qp::cancel_posted(std::uint64_t id) {
  check_drained("cancel_posted");
  std::size_t count = cancel_sent(id);
  for (const WqeList* list : {static_cast<WqeList*>(&sends_), &held_back_}) {
    for (Wqe* wqe = list->next_to_send(); wqe != nullptr; wqe = list->after(*wqe)) {
      if (wqe->is_posted_as(id)) {
        wqe->cancel();
        ++count;
      }
    }
  }
  return count;
}

void Qp::stop_draining() noexcept {
  must_drain_ = drained_ = holds_back_ = false;
  if (!held_back_.empty()) {
    sends_.append(held_back_);
  }
}

void Qp::resume() {
  check_drained("resume");
  on_resumed();
  stop_draining();
  advance();
}

Error Qp::stream_not_in_error(std::uint16_t id) {
  return make_error(Errc::invalid_argument, "stream {} is not in error", id);
}

void Qp::reset_stream(std::uint16_t id) { throw stream_not_in_error(id); }

std::string Qp::describe_failure(const Wqe& wqe, Status status, std::string_view why) const {
  return fmt::format("a {} failed with {}", to_string(wqe.wc_opcode), explain(status, why));
}

void Qp::fail_oldest(Status status, std::string_view why) {
  Wqe::Owner wqe = sends_.take_oldest();
  std::string failure = describe_failure(*wqe, status, why);
  complete_send(std::move(wqe), status, why);
  enter_error(std::move(failure));
}

void Qp::fail_receive(Wqe::Owner receive, Status status, std::string_view why) {
  complete_receive(std::move(receive), {.status = status, .opcode = Opcode::receive}, false, why);
  enter_error(fmt::format("a receive failed with {}", explain(status, why)));
}

[[gnu::always_inline]] inline void Qp::complete_awaited(const Wqe& wqe,
                                                        const Completion& completion,
                                                        std::string_view why) {
  if (wqe.awaiter == nullptr) {
    return;
  }
  const Status status = completion.status;
  if (status == Status::success) [[likely]] {
    // Copy member by member: a wide load would stall on the recent narrow stores to `completion`.
    Completion& result = wqe.awaiter->completion;
    result.id = wqe.options.id;
    result.opcode = completion.opcode;
    result.length = completion.length;
    result.queue_pair = number_;
    if (completion.immediate || completion.invalidated_key) {
      result.immediate = completion.immediate;
      result.invalidated_key = completion.invalidated_key;
    }
    loop().finish(*wqe.awaiter);
  } else {
    fail_awaited(wqe, status, why);
  }
}

void Qp::complete_send(Wqe::Owner wqe, Status status, std::string_view why) {
  const bool moved =
      status == Status::success && (!is_local(wqe->opcode) || wqe->opcode == Opcode::copy);
  const Completion completion{.id = wqe->options.id,
                              .status = status,
                              .opcode = wqe->wc_opcode,
                              .length = moved ? static_cast<std::uint32_t>(wqe->length) : 0,
                              .queue_pair = number_};
  DeviceCounters& counters = device_->counters();
  count_completion(completion, counters.requests, counters.request_bytes, counters.failures);
  if (wqe->is_awaited) {
    sends_.take_completed_slots().release();
    complete_awaited(*wqe, completion, why);
    return;
  }
  sends_.note_completed();
  if (!dropping_ && (status != Status::success || wqe->options.signalled || options_.signal_all)) {
    send_completions_->add(completion, false, sends_.take_completed_slots());
  }
  if (holds_back_ && sends_.empty() && status == Status::success) [[unlikely]] {
    note_drained();
  }
}

void Qp::complete_receive(Wqe::Owner receive, const Completion& completion, bool solicited,
                          std::string_view why, DatagramSource source) {
  DeviceCounters& counters = device_->counters();
  count_completion(completion, counters.receives, counters.receive_bytes, counters.failures);
  if (receive->is_awaited) {
    complete_awaited(*receive, completion, why);
  } else if (!dropping_ || keeps_completions()) {
    Completion named = completion;
    named.id = receive->options.id;
    named.queue_pair = number_;
    receive_completions_->add(named, solicited, {}, source);
  }
}

[[gnu::noinline]] void Qp::fail_awaited(const Wqe& wqe, Status status, std::string_view why) {
  loop().fail(*wqe.awaiter,
              describe(to_string(wqe.wc_opcode), Error(status, explain(status, why))));
}

std::string Qp::explain(Status status, std::string_view why) const {
  if (why.empty() && status == Status::flushed) {
    why = cause_;
  } else if (why.empty()) {
    why = status == Status::retries_exceeded && unreachable_ ? std::string_view(*unreachable_)
                                                             : default_explanation(status);
  }
  return fmt::format("{}: {}", to_string(status), why);
}

void Qp::enter_error(std::string why) {
  if (std::exchange(state_, QueuePairState::error) == QueuePairState::error) {
    return;
  }
  cause_ = std::move(why);
  stop_draining();
  loop().log().write(dropping_ ? LogLevel::debug : LogLevel::info,
                     "queue pair {:#x} is in error: {}", number_, cause_);
  halt();
  flush();
  if (shares_receives_ && !dropping_) {
    device_->report(AsyncEvent::Kind::last_receive_reached, number_);
  }
}

void Qp::flush() {
  while (Wqe::Owner wqe = sends_.take_oldest()) {
    complete_send(std::move(wqe), Status::flushed);
  }
  while (Wqe::Owner receive = shares_receives_ ? nullptr : receives_->take()) {
    complete_receive(std::move(receive), {.status = Status::flushed, .opcode = Opcode::receive},
                     false);
  }
}

void Qp::drop_all(const char* why) noexcept {
  dropping_ = true;
  enter_error(why);
  dropping_ = false;
  for (Cq* cq : {send_completions_.get(), receive_completions_.get()}) {
    if (cq != nullptr && !keeps_completions()) {
      cq->purge(number_);
    }
  }
  sends_.free_slots();
}

void Qp::reset() {
  drop_all("it was reset");
  state_ = QueuePairState::init;
  transport_.reset();
  is_encrypted_ = false;
  private_data_.clear();
  unreachable_.reset();
  has_lost_peer_ = false;
}

void Qp::on_worker_stopped() noexcept {
  enter_error("its worker was stopped or destroyed");
  psn_ = random_psn();
}

void Qp::disown() noexcept {
  const WorkerGuard locked(loop());
  drop_all("it was destroyed");
  on_destroyed();
  device_->remove(number_);
  // Awaited requests that have not started may still refer to this QP. They will be flushed.
  send_completions_ = receive_completions_ = Ref<Cq>();
}

}  // namespace verbline::detail
