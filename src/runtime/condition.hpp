#pragma once

#include <verbline/task.hpp>

namespace verbline::detail {

/// A condition variable for the tasks of one worker. A woken task checks the state itself, so
/// cancelling a wait consumes nothing. The condition must outlive its waits. Its hook is used by
/// `Loop::notify`.
class Condition : public Hook<Condition> {
 public:
  class Wait final : public Operation, public Hook<> {
   public:
    using Value = void;

    Wait(Condition& condition, const char* name) noexcept : condition_(&condition), name_(name) {}
    void start() noexcept { condition_->waits_.push_back(*this); }
    void take() const noexcept {}

   private:
    void stop(Errc why) override {
      unlink();
      fail(stopped_error(name_, why));
    }

    Condition* condition_;
    const char* name_;
  };

  /// `name` is the name of the operation in error messages.
  Awaitable<Wait> wait(const char* name) { return Awaitable<Wait>(std::in_place, *this, name); }

  [[nodiscard]] bool is_awaited() const noexcept { return !waits_.empty(); }

  void notify_all() noexcept {
    while (Wait* wait = waits_.pop_front()) {
      wait->finish();
    }
  }

 private:
  List<Wait> waits_;
};

}  // namespace verbline::detail
