#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <type_traits>
#include <utility>
#include <verbline/result.hpp>
#include <verbline/task.hpp>

namespace verbline::detail {

/// Rounds `span` up to the clock's unit. A negative span is zero, and the longest is a century.
template <class Rep, class Period>
Clock::duration clamp_span(std::chrono::duration<Rep, Period> span) noexcept {
  // Compared as floating point, since `hours::max()` overflows the clock's own type.
  constexpr std::chrono::hours century(24 * 365 * 100);
  const std::chrono::duration<double> seconds = span;
  if (seconds >= century) {
    return century;
  }
  return seconds.count() > 0 ? std::chrono::ceil<Clock::duration>(span) : Clock::duration::zero();
}

/// A point in time, or a span that is counted from the moment the waiting begins.
class Deadline {
 public:
  explicit Deadline(Clock::time_point at) noexcept : value_(at.time_since_epoch()) {}

  template <class Rep, class Period>
  explicit Deadline(std::chrono::duration<Rep, Period> span) noexcept
      : value_(clamp_span(span)), relative_(true) {}

  [[nodiscard]] Clock::time_point resolve() const noexcept {
    return (relative_ ? Clock::now() : Clock::time_point()) + value_;
  }

 private:
  Clock::duration value_;
  bool relative_ = false;
};

class Sleep final : public Operation, Timer {
 public:
  using Value = void;

  explicit Sleep(Deadline end) noexcept : end_(end) {}
  void start() { scheduler().start_timer(*this, end_.resolve()); }
  void take() const noexcept {}

 private:
  void stop(Errc why) override;
  void expire(Errc why) override;

  Deadline end_;
};

class Yield final : public Operation, Waiter {
 public:
  using Value = void;

  void start() noexcept { Operation::scheduler().defer(*this); }
  void take() const noexcept {}

 private:
  void stop(Errc /*why*/) override {}  // A yield ends in the next loop iteration anyway.
  void wake() override { finish(); }
};

/// An operation that wraps one inner operation, and by default ends with the inner result.
template <class Inner>
class Adaptor : public Operation, Waiter {
 public:
  using Value = typename Inner::Value;
  static constexpr bool starts_when_cancelled = true;
  static constexpr bool consumes = OperationOf<Inner>::consumes;

  explicit Adaptor(Inner inner) noexcept : inner_(std::move(inner)) {}
  Value take() { return inner().take(); }

 protected:
  auto& inner() noexcept { return Internals::operation(inner_); }

  /// Returns true if the inner operation is still pending.
  bool start_inner(Errc why_cancelled) {
    Waiter::scheduler = &Operation::scheduler();
    cancelled = why_cancelled;
    if (launch(inner(), *this)) {
      wake();
      return false;
    }
    return true;
  }
  bool start_inner() { return start_inner(waiter().cancelled); }

  void stop(Errc why) override { inner().cancel(why); }
  void restore() override {
    if constexpr (consumes) {
      inner().discard();
    }
  }
  void wake() override { finish_with(inner().take_failure()); }

  /// Unlike `Operation::scheduler`, this does not use the waiter, so it is valid after `abandon`.
  [[nodiscard]] Scheduler& scheduler() const noexcept { return *Waiter::scheduler; }

 private:
  Inner inner_;
};

template <class Inner>
class AsResult final : public Adaptor<Inner> {
 public:
  using Value = Result<typename Inner::Value>;
  using Adaptor<Inner>::Adaptor;

  void start() { this->start_inner(); }

  Value take() {
    if (const auto failure = this->inner().take_failure()) {
      if (!failure->error) {
        failure->raise();
      }
      return *std::move(failure->error);
    }
    if constexpr (std::is_void_v<typename Inner::Value>) {
      return {};
    } else {
      return this->inner().take();
    }
  }

 private:
  void wake() override { this->finish(); }
};

template <class Inner>
class Shielded final : public Adaptor<Inner> {
 public:
  using Adaptor<Inner>::Adaptor;

  void start() { this->start_inner(no_error); }

 private:
  void stop(Errc /*why*/) override {}
};

template <class Inner>
class Within final : public Adaptor<Inner>, Timer {
 public:
  Within(Deadline end, Inner inner) noexcept : Adaptor<Inner>(std::move(inner)), end_(end) {}
  Within(Within&&) noexcept = default;
  ~Within() override { disarm(); }

  void start() {
    if (this->start_inner()) {
      this->scheduler().start_timer(*this, end_.resolve());
    }
  }

 private:
  void disarm() noexcept {
    if (heap_index != unset) {
      this->scheduler().stop_timer(*this);
    }
  }
  void expire(Errc why) override { this->inner().cancel(why); }
  void wake() override {
    disarm();
    Adaptor<Inner>::wake();
  }

  Deadline end_;
};

template <class Inner>
class UntilStopped final : public Adaptor<Inner>, RemoteCall {
 public:
  UntilStopped(std::stop_token token, Inner inner) noexcept
      : Adaptor<Inner>(std::move(inner)), token_(std::move(token)) {}
  UntilStopped(UntilStopped&& other) noexcept
      : Adaptor<Inner>(static_cast<Adaptor<Inner>&&>(other)), token_(std::move(other.token_)) {}
  ~UntilStopped() override { disarm(); }

  void start() {
    if (token_.stop_requested()) {
      this->start_inner(Errc::cancelled);
    } else if (this->start_inner()) {
      callback_.emplace(token_, Relay{this});
    }
  }

 private:
  /// Runs on the thread that requests the stop.
  struct Relay {
    void operator()() const noexcept { self->scheduler().submit(*self); }
    UntilStopped* self;
  };

  void disarm() noexcept {
    if (callback_) {
      callback_.reset();  // Waits for a stop callback that is running on another thread.
      this->scheduler().withdraw(*this);
    }
  }
  void call() override { this->inner().cancel(Errc::cancelled); }
  void wake() override {
    disarm();
    Adaptor<Inner>::wake();
  }

  std::stop_token token_;
  std::optional<std::stop_callback<Relay>> callback_;
};

}  // namespace verbline::detail
