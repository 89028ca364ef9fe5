#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <verbline/detail/scheduler.hpp>
#include <verbline/error.hpp>

namespace verbline::detail {

/// How an operation failed: with an `Error`, or with whatever a task threw, or both.
struct Failure {
  Failure() = default;
  Failure(const Failure&) = default;
  Failure& operator=(const Failure&) = delete;
  /// Out of line, so that the destructor of an operation is small enough to be inlined.
  ~Failure();

  std::optional<Error> error;
  std::exception_ptr exception;

  static std::unique_ptr<Failure> from_current_exception();
  [[noreturn]] void raise() const;
};

/// The base of everything that can be awaited. A derived type adds:
///   - `Value`, and `Value take()`, which is called once after a success;
///   - `void start()`, which may finish the operation before it returns;
///   - `stop`, below.
/// An operation may move until it starts.
class Operation {
 public:
  /// True in a type that starts even if its waiter is cancelled, and handles cancellation itself.
  static constexpr bool starts_when_cancelled = false;

  /// True in a type whose success removes an item from a queue. Such a type overrides `restore`.
  static constexpr bool consumes = false;

  Operation() = default;
  Operation(Operation&& other) noexcept {
    if (other.state_ != State::idle) {
      state_ = State::done;
    }
    other.state_ = State::done;
  }
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  Operation& operator=(Operation&&) = delete;
  [[gnu::always_inline]] virtual ~Operation() = default;

  /// Starts `operation`. Returns true if it has already ended; otherwise `waiter` is woken later.
  template <class Op>
  [[gnu::always_inline]] static bool launch(Op& operation, Waiter& waiter) {
    Operation& base = operation;
    if (base.state_ != State::idle) [[unlikely]] {
      throw_reused();
    }
    base.state_ = State::unwatched;
    base.waiter_ = &waiter;
    if (!Op::starts_when_cancelled && waiter.cancelled != no_error) [[unlikely]] {
      base.refuse(waiter.cancelled);
      return true;
    }
    operation.start();
    if (base.state_ == State::done) {
      return true;
    }
    base.state_ = State::pending;
    return false;
  }

  [[nodiscard]] bool pending() const noexcept { return state_ == State::pending; }
  [[nodiscard]] bool done() const noexcept { return state_ == State::done; }

  /// Asks a pending operation to end soon. Its waiter is woken as usual.
  void cancel(Errc why) {
    if (pending()) {
      stop(why);
    }
  }

  /// Cancels a pending operation without waking its waiter. Called when the operation or the waiter
  /// is about to be destroyed.
  void abandon() noexcept {
    if (pending()) [[unlikely]] {
      state_ = State::unwatched;
      waiter_->awaited = nullptr;
      stop(Errc::cancelled);
    }
  }

  /// Abandons an operation whose value will never be taken, and puts back anything that the
  /// operation has consumed.
  void discard() noexcept {
    abandon();
    restore();
  }

  /// Records whether a suspended task has yet to take this operation's result. The task or the
  /// operation can be destroyed after the operation has succeeded and before the task resumes, and
  /// the result must then be put back.
  void set_unclaimed(bool value) noexcept {
    if (value || is_unclaimed_) [[unlikely]] {
      is_unclaimed_ = value;
      waiter_->unclaimed = value ? this : nullptr;
    }
  }

  /// Called when this operation or its task is about to be destroyed.
  void discard_if_unclaimed() noexcept {
    if (is_unclaimed_) [[unlikely]] {
      discard_unclaimed();
    }
  }

  void finish() noexcept {
    if (std::exchange(state_, State::done) == State::pending) {
      waiter_->awaited = nullptr;
      waiter_->scheduler->post(*waiter_);
    }
  }
  /// A faster `finish`, for use inside `start`, when there is no waiter to wake.
  void finish_at_once() noexcept { state_ = State::done; }
  void fail(Error error);
  void finish_with(std::unique_ptr<Failure> failure) noexcept {
    failure_ = std::move(failure);
    finish();
  }

  [[nodiscard]] bool failed() const noexcept { return failure_ != nullptr; }
  [[nodiscard]] const Failure& failure() const noexcept { return *failure_; }
  std::unique_ptr<Failure> take_failure() noexcept { return std::move(failure_); }
  void raise_if_failed() const {
    if (failed()) [[unlikely]] {
      failure_->raise();
    }
  }

  [[nodiscard]] Scheduler& scheduler() const noexcept { return *waiter_->scheduler; }

 protected:
  /// Ends the operation because of `why`. A task or combinator ends as soon as the operations that
  /// it awaits have ended; any other operation ends at once. It never waits for a peer's program,
  /// and runs no user code.
  virtual void stop(Errc why) = 0;

  /// Puts back anything that a success has consumed. It may be called more than once.
  virtual void restore() {}

  [[nodiscard]] Waiter& waiter() const noexcept { return *waiter_; }

 private:
  enum class State : std::uint8_t { idle, unwatched, pending, done };

  [[noreturn]] static void throw_reused();
  void refuse(Errc why);
  void discard_unclaimed() noexcept;

  Waiter* waiter_ = nullptr;
  std::unique_ptr<Failure> failure_;
  State state_ = State::idle;
  bool is_unclaimed_ = false;
};

/// The error of `operation` when it is stopped because of `why`.
Error stopped_error(const char* operation, Errc why);

}  // namespace verbline::detail
