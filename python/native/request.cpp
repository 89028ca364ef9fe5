#include "request.hpp"

#include "driver.hpp"

namespace verbline::python {

void Request::launch(detail::Scheduler& loop, Timeout timeout) {
  loop_ = detail::Ref(loop);
  scheduler = &loop;
  if (start(*this)) {
    wake();
  } else if (timeout) {
    loop.start_timer(*this, Clock::now() + *timeout);
  }
}

void Request::wake() {
  if (heap_index != unset) {
    loop_->stop_timer(*this);
  }
  has_ended_.store(true, std::memory_order_release);
  driver_->note_end(*this);
}

void Request::settle() {
  if (operation() == nullptr) {
    return;
  }
  if (!has_ended()) {
    unlink();
    wake();
  }
  try {
    keep_value();
  } catch (...) {
    failure_ = std::current_exception();
  }
  destroy_operation();
  loop_ = {};
}

void Request::discard() {
  if (operation() == nullptr) {
    return;
  }
  undo();
  destroy_operation();
  failure_ = std::make_exception_ptr(Error(Errc::cancelled, "the operation was cancelled"));
  if (!has_ended()) {
    unlink();
    wake();
  }
  loop_ = {};
}

void Request::unwind() {
  operation()->cancel(Errc::cancelled);
  driver_->progress_until([this] { return operation()->done(); });
}

nb::object Request::take() {
  if (failure_) {
    std::rethrow_exception(failure_);
  }
  return convert();
}

std::optional<std::string> Request::failure_text() const {
  try {
    if (failure_) {
      std::rethrow_exception(failure_);
    }
  } catch (const std::exception& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace verbline::python
