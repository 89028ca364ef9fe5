#include <utility>
#include <verbline/worker_thread.hpp>

#include "api/thread_core.hpp"
#include "util/errors.hpp"

namespace verbline {
namespace detail {
namespace {

Error inherited_thread(const char* operation) {
  return make_error(Errc::closed, "{}: the worker thread belongs to the parent of this process",
                    operation);
}

}  // namespace

void throw_empty(const char* operation, const char* handle) {
  throw empty_handle(operation, handle);
}

Resident::Resident(std::shared_ptr<ThreadCore> thread) noexcept : thread_(std::move(thread)) {
  thread_->add(*this);
}

void Resident::check_access() const {
  if (!thread_->is_this_thread()) {
    throw Error(Errc::invalid_argument,
                "a shared object may be used only in a function that is submitted to its worker "
                "thread");
  }
  if (!linked()) {
    throw Error(Errc::closed, "the shared object has been destroyed with its worker thread");
  }
}

void Resident::release(Resident* resident) noexcept {
  // The parent's thread may have been in the middle of changing the object, so a child keeps it.
  if (!resident->thread_->is_inherited()) {
    resident->thread_->release(*resident);
    delete resident;
  }
}

bool Submission::wait(std::optional<Clock::time_point> deadline) {
  if (has_ended()) {
    return true;
  }
  if (thread_->is_inherited()) {
    throw inherited_thread("wait");
  }
  if (!block(deadline)) {
    throw Error(Errc::invalid_argument,
                "wait: a worker thread would wait for itself; use co_await there");
  }
  return has_ended();
}

bool Submission::block(std::optional<Clock::time_point> deadline) noexcept {
  const auto is_done = [&] { return has_ended() || (deadline && Clock::now() >= *deadline); };
  if (ThreadCore* waiter = ThreadCore::current()) {
    return waiter->wait_for(*thread_, is_done, ThreadCore::OnCycle::give_up);
  }
  std::unique_lock lock(mutex_);
  if (deadline) {
    ended_.wait_until(lock, *deadline, is_done);
  } else {
    ended_.wait(lock, is_done);
  }
  return true;
}

void Submission::raise_if_failed() const {
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void Submission::abandon() noexcept {
  if (thread_->is_inherited()) {
    return;
  }
  if (!is_detached_.load() && !has_ended()) {
    abort();
    block(std::nullopt);
  }
  // The worker's thread may hold its reference a little longer, and the result must not wait for
  // that.
  if (has_ended()) {
    destroy_result();
    failure_ = nullptr;
  }
}

void Submission::end(std::exception_ptr failure) noexcept {
  destroy_function();
  failure_ = std::move(failure);
  {
    const std::lock_guard lock(mutex_);
    has_ended_.store(true, std::memory_order_release);
  }
  ended_.notify_all();
}

}  // namespace detail

WorkerThread::WorkerThread(const Context& context, const WorkerOptions& options)
    : core_(detail::ThreadCore::start(context, options)) {}

WorkerThread& WorkerThread::operator=(WorkerThread&& other) noexcept {
  WorkerThread old(std::move(other));
  std::swap(core_, old.core_);
  return *this;
}

WorkerThread::~WorkerThread() {
  if (core_ != nullptr) {
    core_->stop();
  }
}

const std::shared_ptr<detail::ThreadCore>& WorkerThread::core() const {
  if (core_ == nullptr) {
    throw detail::empty_handle("submit", "worker thread");
  }
  if (core_->is_inherited()) {
    throw detail::inherited_thread("submit");
  }
  return core_;
}

void WorkerThread::enqueue(std::shared_ptr<detail::Submission> submission) {
  core_->enqueue(std::move(submission));
}

}  // namespace verbline
