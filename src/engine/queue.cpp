#include "engine/queue.hpp"

#include <utility>

// A queue pair's requests. Its links are in queue_links.cpp.

namespace verbline::detail {
namespace {

constexpr std::uint8_t retry_for_ever = 7;

std::string_view explanation(Status status) noexcept {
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
    default:
      return "the peer did not take it in time: it is in error, or not connected to this one";
  }
}

template <class Request>
void start_awaited(Request& request, const char* operation) {
  if (!request.queue) {
    request.fail(empty_handle(operation, "queue pair"));
    return;
  }
  Queue& queue = *request.queue;
  const Entry entry(queue.loop());
  if (!queue.device().is_running()) {
    request.fail(stopped_error(operation, Errc::closed));
    return;
  }
  try {
    queue.post(request);
  } catch (const Error& error) {
    request.fail(queue.describe(operation, error));
  }
}

}  // namespace

void AwaitedWork::start() { start_awaited(*this, "execute"); }

void AwaitedReceive::start() { start_awaited(*this, "receive"); }

void AwaitedRequest::stop(Errc why) {
  const Entry entry(queue->loop());
  if (!done()) {
    queue->cancel(*this, why);
  }
}

Error Queue::describe(std::string_view operation, const Error& cause) const {
  return in_context(fmt::format("{} on queue pair {:#x}", operation, number_), cause);
}

void Queue::check_can_send() const {
  if (state_ == QueuePairState::init) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "it is in the state init; connect it first");
  }
}

void Queue::check_own_receives() const {
  if (shares_receives_) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "it takes its receives from a shared queue");
  }
}

void Queue::post(std::span<const WorkRequest> requests) {
  check_can_send();
  if (!send_completions_) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "its options name no send_completions");
  }
  sends_.post(requests);
  advance();
}

void Queue::post(AwaitedWork& awaited) {
  check_can_send();
  sends_.post(awaited);
  advance();
}

void Queue::post(std::span<const ReceiveWorkRequest> requests) {
  check_own_receives();
  if (!receive_completions_) [[unlikely]] {
    throw make_error(Errc::invalid_argument, "its options name no receive_completions");
  }
  receives_->post(requests);
  if (state_ == QueuePairState::error) [[unlikely]] {
    flush();
  }
}

void Queue::post(AwaitedReceive& awaited) {
  check_own_receives();
  receives_->post(awaited);
  if (state_ == QueuePairState::error) [[unlikely]] {
    flush();
  }
}

void Queue::cancel(AwaitedRequest& awaited, Errc why) {
  awaited.work->awaiter = nullptr;
  awaited.fail(
      describe(to_string(awaited.work->opcode), Error(why, make_error_code(why).message())));
  enter_error("one of its requests was cancelled");
}

void Queue::advance() {
  while (state_ == QueuePairState::ready_to_send) {
    const Work* next = sends_.next_to_send();
    if (next == nullptr) {
      return;
    }
    if (next->opcode == Opcode::bind_window && sends_.oldest_out() == nullptr) {
      const bool bound =
          next->length != 0 && device_->keys().bind(domain_, windows_, next->remote.key,
                                                    next->buffers().front(), next->access);
      bound ? complete_oldest() : fail_oldest(Status::window_bind_error);
    } else if (next->opcode == Opcode::local_invalidate && sends_.oldest_out() == nullptr) {
      invalidate(next->remote.key) ? complete_oldest() : fail_oldest(Status::window_bind_error);
    } else if (unreachable_) {
      fail_oldest(Status::retries_exceeded);
    } else {
      requester_ ? requester_->want_to_send() : wait_for_peer(Status::retries_exceeded);
      return;
    }
  }
  flush();
}

void Queue::wait_for_peer(Status status) {
  stop_waiting();
  const bool lacks_receive = status == Status::rnr_retries_exceeded;
  if (std::exchange(waiting_with_, status) != status) {
    patience_left_ =
        lacks_receive ? options_.rnr_retries * options_.rnr_delay : options_.retry_timeout;
  }
  if (lacks_receive && options_.rnr_retries == retry_for_ever) {
    return;
  }
  if (patience_left_.count() <= 0) {
    fail_oldest(status);
  } else {
    waiting_since_ = Clock::now();
    patience_.start(patience_left_);
  }
}

void Queue::stop_waiting() noexcept {
  if (waiting_since_) {
    patience_left_ -= Clock::now() - *std::exchange(waiting_since_, std::nullopt);
    patience_.stop();
  }
}

void Queue::on_patience_spent() { fail_oldest(waiting_with_); }

void Queue::complete_oldest() {
  waiting_with_ = Status::success;
  complete_send(sends_.take_oldest(), Status::success);
}

void Queue::fail_oldest(Status status) {
  Work::Owner work = sends_.take_oldest();
  std::string why = fmt::format("a {} failed with {}", to_string(work->opcode), explain(status));
  complete_send(std::move(work), status);
  enter_error(std::move(why));
}

void Queue::fail_receive(Work::Owner receive, Status status) {
  complete_receive(std::move(receive), {.status = status, .opcode = Opcode::receive}, false);
  enter_error(fmt::format("a receive failed with {}", explain(status)));
}

void Queue::complete_send(Work::Owner work, Status status) {
  const bool moved = status == Status::success && !is_local(work->opcode);
  const Completion completion{.id = work->options.id,
                              .status = status,
                              .opcode = work->opcode,
                              .length = moved ? static_cast<std::uint32_t>(work->length) : 0,
                              .queue_pair = number_};
  if (work->is_awaited) {
    sends_.places_of_ended().release();
    tell_awaiter(*work, completion);
    return;
  }
  sends_.note_ended();
  if (!dropping_ && (status != Status::success || work->options.signalled || options_.signal_all)) {
    send_completions_->add(completion, false, sends_.places_of_ended());
  }
}

void Queue::complete_receive(Work::Owner receive, Completion completion, bool solicited) {
  completion.id = receive->options.id;
  completion.queue_pair = number_;
  if (receive->is_awaited) {
    tell_awaiter(*receive, completion);
  } else if (!dropping_) {
    receive_completions_->add(completion, solicited, {});
  }
}

void Queue::tell_awaiter(const Work& work, const Completion& completion) {
  if (work.awaiter == nullptr) {
    return;
  }
  const Status status = completion.status;
  if (status == Status::success) [[likely]] {
    work.awaiter->completion = completion;
    loop().finish(*work.awaiter);
    return;
  }
  loop().fail(*work.awaiter, describe(to_string(work.opcode), Error(status, explain(status))));
}

std::string Queue::explain(Status status) const {
  std::string_view why = explanation(status);
  if (status == Status::flushed) {
    why = cause_;
  } else if (status == Status::retries_exceeded && unreachable_) {
    why = *unreachable_;
  }
  return fmt::format("{}: {}", to_string(status), why);
}

void Queue::enter_error(std::string why) {
  if (std::exchange(state_, QueuePairState::error) == QueuePairState::error) {
    return;
  }
  cause_ = std::move(why);
  loop().log().write(LogLevel::info, "queue pair {:#x} is in error: {}", number_, cause_);
  stop_waiting();
  if (requester_) {
    requester_->halt();
  }
  if (Work::Owner receive = admitted_ != nullptr ? admitted_->abandon() : nullptr) {
    complete_receive(std::move(receive), {.status = Status::flushed, .opcode = Opcode::receive},
                     false);
  }
  flush();
  if (shares_receives_ && !dropping_) {
    device_->report(AsyncEvent::Kind::last_receive_reached, number_);
  }
}

void Queue::flush() {
  while (Work::Owner work = sends_.take_oldest()) {
    complete_send(std::move(work), Status::flushed);
  }
  while (Work::Owner receive = shares_receives_ ? nullptr : receives_->take()) {
    complete_receive(std::move(receive), {.status = Status::flushed, .opcode = Opcode::receive},
                     false);
  }
}

}  // namespace verbline::detail
