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
/// For programs that run on standalone Asio, 1.22 or later. Nothing else includes it.

#ifndef ASIO_HAS_CO_AWAIT
#error "Asio has not found this compiler's coroutines: compile with -DASIO_HAS_CO_AWAIT"
#endif

namespace verbline {

/// Has an Asio executor make a worker's progress, and sleep on its event fd in between.
///
/// The worker outlives it, and stays where it is. Use both on that executor alone, which is a
/// strand if several threads run its context. While a driver exists, the context never runs out of
/// work. Destroying it cancels what `run` awaits, and destroys those coroutines without resuming
/// them.
class AsioDriver {
 public:
  AsioDriver(const asio::any_io_executor& executor, Worker& worker)
      : tasks_(worker), pump_(std::make_shared<Pump>(executor, worker)) {
    pump_->go_on(false);
  }
  AsioDriver(asio::io_context& context, Worker& worker)
      : AsioDriver(context.get_executor(), worker) {}
  AsioDriver(const AsioDriver&) = delete;
  AsioDriver& operator=(const AsioDriver&) = delete;
  ~AsioDriver() { pump_->stop(); }

  /// Lets an Asio coroutine await a task or an operation, for its value or its exception. Asio's
  /// cancellation cancels it, and the coroutine goes on only once nothing touches its buffers. A
  /// receive that is cancelled before the coroutine goes on consumes nothing.
  template <Operation A>
  asio::awaitable<typename A::Value> run(A operation) {
    Call<A> call(std::move(operation));
    auto start = [this, &call](auto handler) { tasks_.spawn(perform(call, std::move(handler))); };
    co_await asio::async_initiate<const asio::use_awaitable_t<>&, void()>(std::move(start),
                                                                          asio::use_awaitable);
    co_return call.outcome().result(call.stop.stop_requested());
  }

 private:
  /// Handlers that are still queued keep it, and do nothing once it has been stopped.
  class Pump : public std::enable_shared_from_this<Pump> {
   public:
    Pump(const asio::any_io_executor& executor, Worker& worker)
        : worker_(&worker), events_(executor, worker.event_fd()) {}

    void go_on(bool may_sleep) {
      auto next = [self = shared_from_this()](auto... /*error*/) { self->turn(); };
      if (may_sleep) {
        events_.async_wait(asio::posix::descriptor_base::wait_read, std::move(next));
      } else {
        asio::post(events_.get_executor(), std::move(next));
      }
    }

    void stop() noexcept {
      worker_ = nullptr;
      // The descriptor is the worker's.
      events_.release();
    }

   private:
    void turn() {
      if (worker_ == nullptr) {
        return;
      }
      try {
        go_on(worker_->progress() == 0 && worker_->arm());
      } catch (...) {
        go_on(false);
        throw;
      }
    }

    Worker* worker_;
    asio::posix::stream_descriptor events_;
  };

  /// Keeps the outcome of an operation until the Asio coroutine goes on.
  template <class Inner>
  class Outcome final : public detail::Adaptor<Inner> {
   public:
    using Value = void;
    using detail::Adaptor<Inner>::Adaptor;

    void start() { this->start_inner(); }
    void take() const noexcept {}

    /// Asio's `||` drops the value of a coroutine that it has cancelled.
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

  /// It lives in the Asio coroutine, which its handler owns.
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
    // The coroutine may call the worker, so it must not run inside that.
    asio::post(std::move(handler));
  }

  Scope tasks_;
  std::shared_ptr<Pump> pump_;
};

}  // namespace verbline
