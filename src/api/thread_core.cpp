#include "api/thread_core.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>
#include <verbline/combinators.hpp>

#include "worker/worker_core.hpp"

namespace verbline::detail {
namespace {

thread_local constinit ThreadCore* current_thread_core = nullptr;

/// Guards `wait_` of all worker threads.
class WaitsLock {
  static inline constinit std::mutex mutex;

  NoFork no_fork_{NoFork::During::thread_step};
  std::lock_guard<std::mutex> lock_{mutex};
};

std::exception_ptr thread_was_destroyed() {
  return std::make_exception_ptr(Error(Errc::closed, "submit: the worker thread was destroyed"));
}

}  // namespace

std::shared_ptr<ThreadCore> ThreadCore::start(const Context& context,
                                              const WorkerOptions& options) {
  NoFork::expect_thread_steps();
  auto core = std::make_shared<ThreadCore>();
  // A worker may change threads between two uses.
  auto worker = std::make_shared<Worker>(context, options);
  core->worker_ = worker.get();
  core->thread_ = Thread("verbline-worker", [core, worker = std::move(worker)]() mutable {
    current_thread_core = core.get();
    core->serve(*worker);
    core->shut_down();
    worker.reset();
    core->has_shut_down_.store(true);
    current_thread_core = nullptr;
  });
  return core;
}

void ThreadCore::stop() noexcept {
  if (is_inherited()) {
    return;
  }
  stop_.request_stop();
  ThreadCore* waiter = current();
  if (waiter == nullptr ||
      waiter->wait_for(*this, [this] { return has_shut_down_.load(); }, OnCycle::give_up)) {
    thread_.join();
  }
}

ThreadCore* ThreadCore::current() noexcept { return current_thread_core; }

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
  lock.unlock();
  for (std::shared_ptr<Submission>& submission : submitted) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it exists while the worker runs.
    scope_->spawn(execute(std::move(submission), worker));
  }
  while (destroy_next_released()) {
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
  if (resident.is_destroyed_) {
    return;
  }
  released_.push_back(&resident);
  if (worker_ != nullptr) {
    request_work();
  }
  if (ThreadCore* waiter = current()) {
    lock.unlock();
    const auto is_destroyed = [&] {
      const std::lock_guard guard(mutex_);
      return resident.is_destroyed_;
    };
    waiter->wait_for(*this, is_destroyed, OnCycle::go_on);
  } else {
    destroyed_.wait(lock, [&] { return resident.is_destroyed_; });
  }
}

bool ThreadCore::destroy_next_released() noexcept {
  std::unique_lock lock(mutex_);
  if (released_.empty()) {
    return false;
  }
  Resident& resident = *released_.front();
  released_.pop_front();
  lock.unlock();
  // Otherwise `shut_down` is in the middle of destroying it.
  if (resident.linked()) {
    destroy(resident);
  }
  return true;
}

void ThreadCore::destroy(Resident& resident) noexcept {
  resident.unlink();
  resident.destroy_object();
  const std::lock_guard lock(mutex_);
  std::erase(released_, &resident);
  resident.is_destroyed_ = true;
  destroyed_.notify_all();
}

bool ThreadCore::wait_for(const ThreadCore& other, const std::function<bool()>& is_done,
                          OnCycle on_cycle) noexcept {
  if (&other == this) {
    return false;
  }
  // A destructor may wait in turn.
  Wait outer{.other = &other, .is_done = &is_done};
  {
    const WaitsLock locked;
    std::swap(wait_, outer);
  }
  // Such waits are rare, so polling spares every other operation a wake-up.
  while (true) {
    if (!destroy_next_released()) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    const WaitsLock locked;
    const bool has_ended = is_done();
    if (has_ended || (on_cycle == OnCycle::give_up && waits_for_itself())) {
      wait_ = outer;
      return has_ended;
    }
  }
}

/// It needs the `WaitsLock`.
bool ThreadCore::waits_for_itself() const noexcept {
  std::vector<const ThreadCore*> blocked;
  const ThreadCore* next = this;
  for (; std::ranges::find(blocked, next) == blocked.end(); next = next->wait_.other) {
    if (next->wait_.other == nullptr || (*next->wait_.is_done)() || next->has_released()) {
      return false;
    }
    blocked.push_back(next);
  }
  return next == this;
}

bool ThreadCore::has_released() const noexcept {
  const std::lock_guard lock(mutex_);
  return !released_.empty();
}

}  // namespace verbline::detail
