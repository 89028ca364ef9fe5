#include <verbline/completion_queue.hpp>

#include "qp/cq.hpp"
#include "util/held.hpp"
#include "worker/worker_core.hpp"

namespace verbline {
namespace {

using detail::Cq;
using detail::WorkerGuard;

std::size_t take(Cq& queue, std::span<Completion> completions) {
  const WorkerGuard locked(queue.device().loop());
  return queue.take(completions);
}

/// Takes one, or prepares for a wait.
bool take_or_expect(Cq& queue, Completion& completion) {
  const WorkerGuard locked(queue.device().loop());
  if (queue.take({&completion, 1}) != 0) {
    return true;
  }
  if (queue.has_overrun()) {
    throw Error(Errc::queue_full, "next: the completion queue has overrun, and takes no more");
  }
  queue.expect_wait();
  return false;
}

Task<Completion> next_of(detail::Ref<Cq> queue) {
  Completion completion;
  while (!take_or_expect(*queue, completion)) {
    if (queue->is_destroyed()) {
      throw Error(Errc::closed, "next: the completion queue was destroyed");
    }
    if (!queue->device().is_running()) {
      throw detail::stopped_error("next", Errc::closed);
    }
    co_await queue->changed().wait("next");
  }
  co_return completion;
}

}  // namespace

CompletionQueue::CompletionQueue(Worker& worker, std::size_t capacity) {
  if (capacity == 0) {
    throw Error(Errc::invalid_argument, "a completion queue's capacity must not be zero");
  }
  const WorkerGuard locked(worker.core().loop());
  queue_ = detail::Handle(worker.core().device().make_cq(capacity));
}

std::uint32_t CompletionQueue::number() const {
  return held(queue_.ref(), "number", "completion queue").number();
}

std::size_t CompletionQueue::poll(std::span<Completion> completions) {
  Cq& queue = held(queue_.ref(), "poll", "completion queue");
  if (const std::size_t count = take(queue, completions); count != 0) {
    return count;
  }
  queue.device().loop().poll_links();
  return take(queue, completions);
}

Task<Completion> CompletionQueue::next() {
  return next_of(detail::Ref(held(queue_.ref(), "next", "completion queue")));
}

void CompletionQueue::request_notification(NotifyOn which) {
  Cq& queue = held(queue_.ref(), "request_notification", "completion queue");
  const WorkerGuard locked(queue.device().loop());
  queue.request_notification(which);
}

bool CompletionQueue::take_notification() {
  Cq& queue = held(queue_.ref(), "take_notification", "completion queue");
  const WorkerGuard locked(queue.device().loop());
  return queue.take_notification();
}

}  // namespace verbline
