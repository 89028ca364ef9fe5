#include <exception>
#include <verbline/scope.hpp>

namespace verbline {

using detail::no_error;

struct Scope::Child final : detail::Waiter, detail::Hook<Scope>, detail::Recycled {
  Child(Scope& parent, Task<> work) noexcept : scope(&parent), task(std::move(work)) {}

  void wake() override { scope->child_ended(*this); }
  auto& operation() noexcept { return detail::Internals::operation(task); }

  Scope* scope;
  Task<> task;
};

Scope::Scope(detail::Scheduler& scheduler) noexcept : scheduler_(scheduler) {}

Scope::~Scope() {
  while (const Child* child = children_.pop_front()) {
    delete child;
  }
  while (detail::Join* join = joins_.pop_front()) {
    join->fail(Error(Errc::closed, "join: the scope was destroyed"));
  }
  if (failure_ == nullptr) {
    return;
  }
  try {
    failure_->raise();
  } catch (const std::exception& error) {
    scheduler_->report_unobserved(error.what());
  } catch (...) {
    scheduler_->report_unobserved("an exception of unknown type");
  }
}

void Scope::spawn(Task<> task) {
  auto child = std::make_unique<Child>(*this, std::move(task));
  child->scheduler = scheduler_.get();
  child->cancelled = cancelled_;
  // Count the task before it starts, because it may spawn other tasks that end before it first
  // waits.
  ++size_;
  bool ended = false;
  try {
    const detail::Scheduler::UserCode user_code(*scheduler_);
    ended = detail::Operation::launch(child->operation(), *child);
  } catch (...) {
    --size_;
    throw;
  }
  children_.push_back(*child);
  Child& adopted = *child.release();
  if (ended) {
    child_ended(adopted);
  } else if (cancelled_ != no_error) {
    adopted.operation().cancel(cancelled_);
  }
}

void Scope::cancel() {
  cancel_called_ = true;
  cancel_children(Errc::cancelled);
}

void Scope::child_ended(Child& child) {
  auto failure = child.operation().take_failure();
  delete &child;
  --size_;
  const bool asked_for = failure != nullptr && cancel_called_ && failure->error &&
                         failure->error->code() == Errc::cancelled;
  if (failure_ == nullptr && !asked_for) {
    failure_ = std::move(failure);
  }
  settle();
}

void Scope::cancel_children(Errc why) {
  if (cancelled_ == no_error) {
    cancelled_ = why;
    children_.for_each([why](Child& child) { child.operation().cancel(why); });
  }
}

void Scope::settle() {
  if (joins_.empty()) {
    return;
  }
  if (size_ != 0) {
    if (failure_ != nullptr) {
      cancel_children(Errc::cancelled);
    }
    return;
  }
  while (detail::Join* join = joins_.pop_front()) {
    join->finish_with(failure_ ? std::make_unique<detail::Failure>(*failure_) : nullptr);
  }
  failure_.reset();
  cancelled_ = no_error;
  cancel_called_ = false;
}

namespace detail {

void Join::start() {
  scope_->joins_.push_back(*this);
  if (waiter().cancelled != no_error) {
    stop(waiter().cancelled);
  }
  scope_->settle();
}

void Join::stop(Errc why) { scope_->cancel_children(why); }

}  // namespace detail
}  // namespace verbline
