#include <verbline/completion_queue.hpp>

#include "qp/cq.hpp"
#include "util/held.hpp"
#include "worker/worker_core.hpp"

namespace verbline {
namespace {

using detail::Cq;
using detail::WorkerGuard;

std::size_t take(Cq& cq, std::span<Completion> completions) {
  const WorkerGuard locked(cq.device().loop());
  return cq.take(completions);
}

/// Takes one completion. If there is none, it arms the queue for a wait, and returns false.
bool take_or_arm(Cq& cq, Completion& completion) {
  const WorkerGuard locked(cq.device().loop());
  if (cq.take({&completion, 1}) != 0) {
    return true;
  }
  if (cq.has_overrun()) {
    throw Error(Errc::queue_full, "next: the completion queue has overrun, and takes no more");
  }
  cq.expect_wait();
  return false;
}

Task<Completion> next_completion(detail::Ref<Cq> cq) {
  Completion completion;
  while (!take_or_arm(*cq, completion)) {
    if (cq->is_destroyed()) {
      throw Error(Errc::closed, "next: the completion queue was destroyed");
    }
    if (!cq->device().is_running()) {
      throw detail::stopped_error("next", Errc::closed);
    }
    co_await cq->changed().wait("next");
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
  Cq& cq = held(queue_.ref(), "poll", "completion queue");
  if (const std::size_t count = take(cq, completions); count != 0) {
    return count;
  }
  cq.device().loop().poll_links();
  return take(cq, completions);
}

Task<Completion> CompletionQueue::next() {
  return next_completion(detail::Ref(held(queue_.ref(), "next", "completion queue")));
}

void CompletionQueue::request_notification(NotifyOn which) {
  Cq& cq = held(queue_.ref(), "request_notification", "completion queue");
  const WorkerGuard locked(cq.device().loop());
  cq.request_notification(which);
}

bool CompletionQueue::take_notification() {
  Cq& cq = held(queue_.ref(), "take_notification", "completion queue");
  const WorkerGuard locked(cq.device().loop());
  return cq.take_notification();
}

}  // namespace verbline
