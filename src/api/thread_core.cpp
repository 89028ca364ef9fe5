#include "api/thread_core.hpp"

#include <chrono>
#include <exception>
#include <utility>
#include <verbline/combinators.hpp>

#include "worker/worker_core.hpp"

namespace verbline::detail {
namespace {

thread_local constinit const ThreadCore* current_thread_core = nullptr;

std::exception_ptr thread_was_destroyed() {
  return std::make_exception_ptr(Error(Errc::closed, "submit: the worker thread was destroyed"));
}

}  // namespace

std::shared_ptr<ThreadCore> ThreadCore::start(const Context& context,
                                              const WorkerOptions& options) {
  auto core = std::make_shared<ThreadCore>();
  // A worker may change threads between two uses.
  auto worker = std::make_shared<Worker>(context, options);
  core->worker_ = worker.get();
  core->thread_ = Thread("verbline-worker", [core, worker = std::move(worker)]() mutable {
    current_thread_core = core.get();
    core->serve(*worker);
    core->shut_down();
    worker.reset();
    current_thread_core = nullptr;
  });
  return core;
}

void ThreadCore::stop() noexcept {
  if (is_inherited()) {
    return;
  }
  stop_.request_stop();
  if (!is_this_thread()) {
    thread_.join();
  }
}

bool ThreadCore::is_this_thread() const noexcept { return current_thread_core == this; }

void ThreadCore::serve(Worker& worker) {
  scope_.emplace(worker);
  while (!stop_.stop_requested()) {
    try {
      static_cast<void>(worker.run(
          as_result(until_stopped(stop_.get_token(), sleep_for(std::chrono::hours::max())))));
    } catch (const std::exception& error) {
      // It comes from a function of `Worker::post`, or from the callback for states.
      worker.core().loop().report_unobserved(error.what());
    }
  }
}

void ThreadCore::shut_down() {
  std::unique_lock lock(mutex_);
  worker_ = nullptr;
  const std::vector<std::shared_ptr<Submission>> unstarted = std::exchange(submitted_, {});
  released_.clear();
  lock.unlock();
  scope_.reset();
  for (const std::shared_ptr<Submission>& submission : unstarted) {
    submission->end(thread_was_destroyed());
  }
  // An object may refer to those that were created before it.
  while (Resident* resident = residents_.last()) {
    destroy(*resident);
  }
}

void ThreadCore::enqueue(std::shared_ptr<Submission> submission) {
  std::unique_lock lock(mutex_);
  if (worker_ == nullptr) {
    lock.unlock();
    submission->end(thread_was_destroyed());
    return;
  }
  request_work();
  submitted_.push_back(std::move(submission));
}

void ThreadCore::request_work() {
  if (!is_work_requested_) {
    worker_->post([this] { take_work(); });
    is_work_requested_ = true;
  }
}

void ThreadCore::take_work() {
  std::unique_lock lock(mutex_);
  is_work_requested_ = false;
  Worker& worker = *worker_;
  std::vector<std::shared_ptr<Submission>> submitted = std::exchange(submitted_, {});
  const std::vector<Resident*> released = std::exchange(released_, {});
  lock.unlock();
  for (std::shared_ptr<Submission>& submission : submitted) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it exists while the worker runs.
    scope_->spawn(execute(std::move(submission), worker));
  }
  for (Resident* resident : released) {
    destroy(*resident);
  }
}

Task<> ThreadCore::execute(std::shared_ptr<Submission> submission, Worker& worker) {
  // It also ends the submission if this task is destroyed, after its operation has been.
  struct Ending {
    ~Ending() { submission->end(has_run ? std::move(failure) : thread_was_destroyed()); }

    Submission* submission;
    std::exception_ptr failure{};
    bool has_run = false;
  } ending{.submission = submission.get()};
  try {
    if (submission->stop_.stop_requested()) {
      throw stopped_error("submit", Errc::cancelled);
    }
    co_await submission->run(worker);
  } catch (...) {
    ending.failure = std::current_exception();
  }
  ending.has_run = true;
}

void ThreadCore::release(Resident& resident) noexcept {
  if (is_this_thread()) {
    destroy(resident);
    return;
  }
  std::unique_lock lock(mutex_);
  if (worker_ != nullptr) {
    released_.push_back(&resident);
    request_work();
  }
  destroyed_.wait(lock, [&] { return resident.is_destroyed_; });
}

void ThreadCore::destroy(Resident& resident) noexcept {
  resident.unlink();
  resident.destroy_object();
  const std::lock_guard lock(mutex_);
  resident.is_destroyed_ = true;
  destroyed_.notify_all();
}

}  // namespace verbline::detail
