#include "driver.hpp"

#include <unordered_set>
#include <utility>
#include <verbline/combinators.hpp>

#include "package.hpp"

namespace verbline::python {
namespace {

/// How long a worker that the program has not closed waits for its peers.
constexpr std::chrono::seconds linger_time(1);

/// Guarded by the GIL. It is never destroyed, since a daemon thread may outlive static objects.
std::unordered_set<Driver*>& all_drivers() {
  static auto* drivers = new std::unordered_set<Driver*>;
  return *drivers;
}

/// Launches a request from inside `Worker::run`. That provides the scheduler, polls the worker if
/// it has not made progress for a while, and flushes what the request has written.
class Launch final : public detail::Operation {
 public:
  using Value = void;

  Launch(Request& request, Timeout timeout) noexcept : request_(&request), timeout_(timeout) {}
  void start() {
    request_->launch(scheduler(), timeout_);
    finish_at_once();
  }
  void take() const noexcept {}

 private:
  void stop(Errc /*why*/) override {}

  Request* request_;
  Timeout timeout_;
};

}  // namespace

Driver::Driver(const Context& context, const WorkerOptions& options)
    : log_(LogLevel::warning, write_log),
      worker_(std::in_place, context, options),
      background_(std::in_place, *worker_) {}

Driver::~Driver() = default;

void Driver::track(Driver& driver) { all_drivers().insert(&driver); }

void Driver::destroy(Driver* driver) noexcept {
  all_drivers().erase(driver);
  if (!driver->is_inherited()) {
    driver->close(true);
    delete driver;
  }
}

void Driver::close_all() noexcept {
  for (Driver* driver : all_drivers()) {
    if (!driver->is_inherited()) {
      driver->shut_down(true);
    }
  }
}

void Driver::check_process() const {
  if (is_inherited()) [[unlikely]] {
    throw std::runtime_error(
        "this object belongs to a worker of the parent process; a forked child must make its own "
        "worker");
  }
}

Worker& Driver::worker() {
  if (!worker_) [[unlikely]] {
    throw Error(Errc::closed, "the worker is closed");
  }
  return *worker_;
}

void Driver::launch(Request& request, Timeout timeout) {
  if (request.size() >= long_transfer) {
    ++long_transfers_;
  }
  worker().run(Awaitable<Launch>(std::in_place, request, timeout));
  on_use();
}

void Driver::note_end(Request& request) {
  if (request.size() >= long_transfer) {
    --long_transfers_;
  }
  on_end(request);
  if (!detached_.empty()) [[unlikely]] {
    retire(request);
  }
}

void Driver::retire(Request& request) {
  if (auto entry = detached_.extract(&request)) {
    request.settle();
    if (const std::optional<std::string> failure = request.failure_text()) {
      log_.write(LogLevel::warning, "an operation whose handle was dropped has failed: {}",
                 *failure);
    }
    ended_detached_.push_back(std::move(entry.mapped()));
    has_ended_detached_ = true;
  }
}

void Driver::detach(std::unique_ptr<Request> request) {
  locked([&] {
    Request& detached = *request;
    detached_.emplace(&detached, std::move(request));
    if (detached.has_ended()) {
      retire(detached);
    }
  });
  release_detached();
}

void Driver::release_detached_now() {
  const std::vector<std::unique_ptr<Request>> ended = locked([this] {
    has_ended_detached_ = false;
    return std::exchange(ended_detached_, {});
  });
}

void Driver::progress_until(const std::function<bool()>& is_done) {
  if (is_done()) {
    return;
  }
  while (!is_done()) {
    worker().progress();
  }
  // The worker is no longer armed, so whoever watches its event fd must look again.
  worker().signal();
  on_use();
}

Task<> Driver::close_endpoints() {
  std::vector<decltype(as_result(std::declval<EndpointWait>()))> closes;
  for (const PeerMetrics& peer : worker().metrics().peers) {
    closes.push_back(as_result(worker().endpoint(peer.id).close()));
  }
  const std::vector<Result<void>> results = co_await when_all(std::move(closes));
  for (const Result<void>& result : results) {
    if (result.code() == Errc::timed_out) {
      throw Error(result.error());
    }
  }
}

void Driver::close(bool linger) {
  if (is_inherited()) {
    return;
  }
  {
    const WithoutGil released;
    shut_down(linger);
  }
  release_detached();
}

void Driver::shut_down(bool linger) noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (!worker_) {
      return;
    }
    if (linger && !worker_->run(as_result(within(linger_time, close_endpoints())))) {
      log_.write(LogLevel::warning,
                 "closing a worker that was left open timed out, so a peer may not have got all "
                 "that was sent to it");
    }
    background_.reset();
    worker_.reset();
    on_use();
  }
  on_closed();
}

}  // namespace verbline::python
