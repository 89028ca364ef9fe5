#pragma once

// clang-format off: Asio 1.22 uses this without including it.
#include <utility>
// clang-format on

#include <asio.hpp>
#include <memory>
#include <stop_token>
#include <verbline/combinators.hpp>
#include <verbline/scope.hpp>
#include <verbline/worker.hpp>

/// \file
/// For programs that run on standalone Asio, 1.22 or later. No other header includes this header.

#ifndef ASIO_HAS_CO_AWAIT
#error "Asio has not found this compiler's coroutines: compile with -DASIO_HAS_CO_AWAIT"
#endif

namespace verbline {

/// Makes a worker's progress on an Asio executor, and waits on the worker's event fd when there is
/// no work.
///
/// The worker must outlive the driver, and must not be moved. Use both only on that executor, which
/// must be a strand if several threads run its Asio context. While a driver exists, the Asio
/// context never runs out of work. Destroying the driver cancels the operations that `run` awaits,
/// and destroys their Asio coroutines without resuming them.
class AsioDriver {
 public:
  AsioDriver(const asio::any_io_executor& executor, Worker& worker)
      : tasks_(worker), progress_(std::make_shared<ProgressHandler>(executor, worker)) {
    progress_->schedule(false);
  }
  AsioDriver(asio::io_context& context, Worker& worker)
      : AsioDriver(context.get_executor(), worker) {}
  AsioDriver(const AsioDriver&) = delete;
  AsioDriver& operator=(const AsioDriver&) = delete;
  ~AsioDriver() { progress_->stop(); }

  /// Lets an Asio coroutine await a task or an operation, and get its value or its exception.
  /// Asio's cancellation cancels the operation, and the coroutine resumes only once the operation's
  /// buffers are no longer in use. A receive that is cancelled before the coroutine resumes
  /// consumes nothing.
  template <Operation A>
  asio::awaitable<typename A::Value> run(A operation) {
    Call<A> call(std::move(operation));
    auto start = [this, &call](auto handler) { tasks_.spawn(perform(call, std::move(handler))); };
    co_await asio::async_initiate<const asio::use_awaitable_t<>&, void()>(std::move(start),
                                                                          asio::use_awaitable);
    co_return call.outcome().result(call.stop.stop_requested());
  }

 private:
  /// Calls `Worker::progress` from Asio handlers. Queued handlers keep this object alive, and do
  /// nothing after `stop`.
  class ProgressHandler : public std::enable_shared_from_this<ProgressHandler> {
   public:
    ProgressHandler(const asio::any_io_executor& executor, Worker& worker)
        : worker_(&worker), events_(executor, worker.event_fd()) {}

    void schedule(bool may_sleep) {
      auto next = [self = shared_from_this()](auto... /*error*/) { self->make_progress(); };
      if (may_sleep) {
        events_.async_wait(asio::posix::descriptor_base::wait_read, std::move(next));
      } else {
        asio::post(events_.get_executor(), std::move(next));
      }
    }

    void stop() noexcept {
      worker_ = nullptr;
      // The worker owns the file descriptor, so Asio must not close it.
      events_.release();
    }

   private:
    void make_progress() {
      if (worker_ == nullptr) {
        return;
      }
      try {
        schedule(worker_->progress() == 0 && worker_->arm());
      } catch (...) {
        schedule(false);
        throw;
      }
    }

    Worker* worker_;
    asio::posix::stream_descriptor events_;
  };

  /// Keeps the outcome of an operation until the Asio coroutine resumes.
  template <class Inner>
  class Outcome final : public detail::Adaptor<Inner> {
   public:
    using Value = void;
    using detail::Adaptor<Inner>::Adaptor;

    void start() { this->start_inner(); }
    void take() const noexcept {}

    /// Asio's `||` drops the value of a coroutine that it has cancelled, so a cancelled receive
    /// puts its message back.
    typename Inner::Value result(bool is_cancelled) {
      this->inner().raise_if_failed();
      if (detail::Adaptor<Inner>::consumes && is_cancelled) {
        this->discard();
        throw detail::stopped_error("AsioDriver::run", Errc::cancelled);
      }
      return this->inner().take();
    }

   private:
    void wake() override { this->finish(); }
  };

  /// The state of one `run`. It lives in the frame of the Asio coroutine, which the completion
  /// handler owns.
  template <class A>
  struct Call {
    explicit Call(A awaited)
        : operation(std::in_place, until_stopped(stop.get_token(), std::move(awaited))) {}

    auto& outcome() noexcept { return detail::Internals::operation(operation); }

    std::stop_source stop;
    Awaitable<Outcome<Awaitable<detail::UntilStopped<A>>>> operation;
  };

  template <class A, class Handler>
  static Task<> perform(Call<A>& call, Handler handler) {
    auto slot = asio::get_associated_cancellation_slot(handler);
    if (slot.is_connected()) {
      slot.assign(
          [stop = call.stop](asio::cancellation_type /*type*/) mutable { stop.request_stop(); });
    }
    co_await call.operation;
    // The Asio coroutine may call the worker, so it must not resume inside the worker's progress.
    asio::post(std::move(handler));
  }

  Scope tasks_;
  std::shared_ptr<ProgressHandler> progress_;
};

}  // namespace verbline
