#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <verbline/combinators.hpp>
#include <verbline/operation_handle.hpp>
#include <verbline/worker.hpp>

namespace verbline {

/// A callable that takes a `Worker&`, or nothing.
template <class F>
concept WorkerFunction = std::invocable<F&, Worker&> || std::invocable<F&>;

namespace detail {

template <WorkerFunction F>
auto call_with(F& function, Worker& worker) {
  if constexpr (std::invocable<F&, Worker&>) {
    return function(worker);
  } else {
    return function();
  }
}

template <class T>
struct AwaitedValue : std::type_identity<T> {};
template <::verbline::Operation A>
struct AwaitedValue<A> : std::type_identity<typename A::Value> {};

/// A submission, with its function.
template <class F>
struct Submitted {
  using Returned = decltype(call_with(std::declval<F&>(), std::declval<Worker&>()));
  using Value = typename AwaitedValue<Returned>::type;
  using Given = std::conditional_t<is_plain_value<Value>, Value, Shared<Value>>;

  class State final : public SubmissionOf<Given> {
   public:
    State(std::shared_ptr<ThreadCore> thread, F function)
        : SubmissionOf<Given>(std::move(thread)), function_(std::move(function)) {}

   private:
    // NOLINTBEGIN(bugprone-unchecked-optional-access): the function is destroyed afterwards.
    Task<> run(Worker& worker) override {
      if constexpr (::verbline::Operation<Returned>) {
        auto operation = until_stopped(this->stop_token(), call_with(*function_, worker));
        if constexpr (std::is_void_v<Value>) {
          co_await operation;
        } else {
          Value value = co_await operation;
          keep(std::move(value));
        }
      } else if constexpr (std::is_void_v<Value>) {
        call_with(*function_, worker);
      } else {
        keep(call_with(*function_, worker));
      }
      co_return;
    }
    // NOLINTEND(bugprone-unchecked-optional-access)

    template <class T>
    void keep(T&& value) {
      if constexpr (is_plain_value<Value>) {
        this->result.emplace(std::forward<T>(value));
      } else {
        this->result.emplace(Internals::make<Given>(this->thread(), std::forward<T>(value)));
      }
    }

    void destroy_function() noexcept override { function_.reset(); }

    std::optional<F> function_;
  };
};

}  // namespace detail

/// A worker on a thread of its own, for programs that are not written as coroutines. Any thread
/// submits operations, and tests, waits for or aborts them through their handles. The operations
/// advance in the background meanwhile.
///
/// The thread blocks all signals. A forked child must not use a `WorkerThread` that it inherits,
/// but may destroy it and its handles.
class WorkerThread {
 public:
  /// Returns once the worker has been created, or throws its error.
  explicit WorkerThread(const Context& context, const WorkerOptions& options = {});
  WorkerThread(WorkerThread&&) noexcept = default;
  WorkerThread& operator=(WorkerThread&& other) noexcept;
  WorkerThread(const WorkerThread&) = delete;
  WorkerThread& operator=(const WorkerThread&) = delete;

  /// Fails the unfinished operations with `closed`, destroys the `Shared` objects and the worker,
  /// and joins the thread. Handles and `Shared` references may outlive it.
  ~WorkerThread();

  /// Has the worker's thread call `function`, and run the operation or task that it returns, if it
  /// returns one. It does not block. Functions are called in the order of their submission, and
  /// must not block. `function` is kept until its operation has ended, so a coroutine lambda may
  /// use its captures. It is then destroyed on the worker's thread.
  ///
  /// The handle gives the result as it is if `is_plain_value` holds, and otherwise as a `Shared`.
  template <WorkerFunction F>
  auto submit(F function) {
    using Submitted = detail::Submitted<F>;
    const auto state = std::make_shared<typename Submitted::State>(core(), std::move(function));
    enqueue(state);
    return OperationHandle<typename Submitted::Given>(state);
  }

  /// Submits `function`, waits, and returns its result or throws its failure.
  template <WorkerFunction F>
  auto run(F function) {
    return submit(std::move(function)).get();
  }

 private:
  [[nodiscard]] const std::shared_ptr<detail::ThreadCore>& core() const;
  void enqueue(std::shared_ptr<detail::Submission> submission);

  std::shared_ptr<detail::ThreadCore> core_;
};

}  // namespace verbline
