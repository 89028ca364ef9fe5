#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <verbline/task.hpp>

#include "arguments.hpp"

namespace verbline::python {

class Driver;

/// One operation of the library, with the Python buffers that it uses. Make and destroy it with the
/// GIL. Unless a function says otherwise, it needs the driver's lock, and does not touch Python.
///
/// It waits for the operation as a task does, but without a coroutine. The result stays inside the
/// operation until `settle`, so that `discard` can still put a received message back.
class Request : detail::Waiter, detail::Timer {
 public:
  Request(Driver& driver, OperationBuffers buffers) noexcept
      : driver_(&driver), size_(buffers.size()), buffers_(std::move(buffers)) {}

  void launch(detail::Scheduler& loop, Timeout timeout);

  /// Takes the result out of an operation that has ended. It may be called again.
  void settle();

  /// Ends the operation at once, and undoes it if it has consumed something. Its result is then
  /// `cancelled`. It does nothing after `settle`.
  void discard();

  /// Destroys a value that `settle` has kept and nobody has taken. It may belong to the worker.
  virtual void destroy_value() noexcept = 0;

  /// Whether the operation has its result. That can be so before `has_ended` is true.
  [[nodiscard]] bool is_done() noexcept { return has_ended() || operation()->done(); }

  /// Whether the operation is useful even if nobody takes its result, as a send is.
  [[nodiscard]] virtual bool can_detach() const noexcept = 0;

  /// These are safe without the lock.
  [[nodiscard]] bool has_ended() const noexcept {
    return has_ended_.load(std::memory_order_acquire);
  }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// These need the GIL instead of the lock, after `settle` or `discard`. `take` succeeds only
  /// once.
  void release_buffers() noexcept {
    [[maybe_unused]] const OperationBuffers released = std::move(buffers_);
  }
  nb::object take();

  /// The message of the failure that `settle` has found, if any.
  [[nodiscard]] std::optional<std::string> failure_text() const;

  /// Not zero while an event loop waits for the request.
  std::uint64_t ticket = 0;

 protected:
  /// Null once the operation has been destroyed.
  virtual detail::Operation* operation() noexcept = 0;
  /// Returns true if the operation has already ended.
  virtual bool start(detail::Waiter& waiter) = 0;
  /// Throws the operation's failure.
  virtual void keep_value() = 0;
  virtual void undo() = 0;
  virtual void destroy_operation() noexcept = 0;
  virtual nb::object convert() = 0;

  /// Cancels a task, and lets it run to its end.
  void unwind();

 private:
  void wake() override;
  void expire(Errc why) override { operation()->cancel(why); }

  Driver* driver_;
  std::size_t size_;
  OperationBuffers buffers_;
  detail::Ref<detail::Scheduler> loop_;
  std::exception_ptr failure_;
  std::atomic<bool> has_ended_ = false;
};

/// The request for an operation of the type `A`. `Convert` makes a Python object of its value.
template <class A, class Convert>
class RequestFor final : public Request {
 public:
  using Value = typename A::Value;
  using Kept = std::conditional_t<std::is_void_v<Value>, std::monostate, Value>;

  RequestFor(Driver& driver, OperationBuffers buffers, Convert convert)
      : Request(driver, std::move(buffers)), convert_(std::move(convert)) {}

  [[nodiscard]] bool can_detach() const noexcept override {
    return !detail::OperationOf<A>::consumes &&
           (std::is_void_v<Value> || std::is_integral_v<Value>);
  }

  void destroy_value() noexcept override { value_.reset(); }

  std::optional<A> awaitable;
  /// For a task that takes an item from a queue. Unlike a receive, a task cannot undo that itself.
  std::function<void(Kept)> put_back;

 private:
  auto& inner() noexcept { return detail::Internals::operation(*awaitable); }

  detail::Operation* operation() noexcept override { return awaitable ? &inner() : nullptr; }
  bool start(detail::Waiter& waiter) override { return detail::Operation::launch(inner(), waiter); }

  void keep_value() override {
    inner().raise_if_failed();
    if constexpr (!std::is_void_v<Value>) {
      value_.emplace(inner().take());
    }
  }

  void undo() override {
    if constexpr (!std::is_void_v<Value>) {
      if (put_back) {
        unwind();
        if (!inner().failed()) {
          put_back(inner().take());
        }
      }
    }
    inner().discard();
  }

  void destroy_operation() noexcept override {
    awaitable.reset();
    put_back = nullptr;
  }

  nb::object convert() override {
    if constexpr (std::is_void_v<Value>) {
      return convert_();
    } else {
      return convert_(*std::move(value_));
    }
  }

  Convert convert_;
  std::optional<Kept> value_;
};

}  // namespace verbline::python
