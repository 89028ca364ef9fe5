#include "dropin/cm/completion_barrier.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "dropin/device/runtime.hpp"
#include "qp/qp.hpp"

namespace verbline::detail::dropin {
namespace {

constexpr std::chrono::milliseconds max_wait_for_polling(250);
constexpr std::chrono::microseconds polling_check_interval(500);

}  // namespace

CompletionBarrier::CompletionBarrier(Loop& loop, std::function<void()> on_passed) noexcept
    : on_passed_(std::move(on_passed)), timer_(loop, *this) {}

void CompletionBarrier::start(std::uint32_t queue_pair) {
  queue_pair_ = queue_pair;
  deadline_ = Clock::now() + max_wait_for_polling;
  // The peer's last requests and ACKs come on other links, which the loop must read first.
  timer_.start(polling_check_interval);
}

void CompletionBarrier::stop_waiting() {
  if (timer_.is_running()) {
    pass();
  }
}

void CompletionBarrier::pass() {
  timer_.stop();
  marks_.reset();
  on_passed_();
}

std::vector<CompletionBarrier::Mark> CompletionBarrier::make_marks() const {
  std::vector<Mark> marks;
  if (const Qp* qp = Runtime::get().device().find(queue_pair_)) {
    for (const Ref<Cq>& cq : {qp->send_cq(), qp->receive_cq()}) {
      if (cq) {
        marks.push_back({.cq = cq, .added = cq->added()});
      }
    }
  }
  return marks;
}

void CompletionBarrier::check() {
  if (!marks_) {
    marks_ = make_marks();
  }
  const bool is_polled = std::ranges::all_of(
      *marks_, [](const Mark& mark) { return mark.cq->removed() >= mark.added; });
  if (is_polled || Clock::now() >= deadline_) {
    pass();
  } else {
    timer_.start(polling_check_interval);
  }
}

}  // namespace verbline::detail::dropin
