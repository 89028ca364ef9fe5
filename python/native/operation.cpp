#include "operation.hpp"

#include <tuple>

#include "loop_driver.hpp"
#include "thread_driver.hpp"

namespace verbline::python {

PyOperation::~PyOperation() {
  if (request_ == nullptr || result_.is_valid()) {
    return;
  }
  if (driver_->is_inherited()) {
    std::ignore = request_.release();
  } else if (is_settled_) {
    driver_->locked([this] { request_->destroy_value(); });
  } else if (is_submitted_ && request_->can_detach()) {
    driver_->detach(std::move(request_));
  } else {
    discard();
  }
}

template <class D>
D& PyOperation::driver_as() const {
  driver_->check_process();
  return dynamic_cast<D&>(*driver_);
}

void PyOperation::settle() {
  if (!request_->has_ended()) {
    throw std::runtime_error("the operation has not ended");
  }
  if (!is_settled_) {
    driver_->locked([this] { request_->settle(); });
    is_settled_ = true;
  }
  request_->release_buffers();
  driver_->release_detached();
}

nb::object PyOperation::take() {
  settle();
  if (!result_.is_valid()) {
    result_ = request_->take();
  }
  return result_;
}

void PyOperation::discard() {
  if (!driver_->is_inherited()) {
    driver_->locked([this] { request_->discard(); });
    is_settled_ = true;
    request_->release_buffers();
  }
}

std::uint64_t PyOperation::poll() {
  const std::uint64_t ticket = driver_as<LoopDriver>().poll(*request_);
  is_settled_ = ticket == 0;
  return ticket;
}

bool PyOperation::wait(nb::handle timeout) {
  return driver_as<ThreadDriver>().wait(*request_, to_timeout(timeout));
}

nb::object PyOperation::finish() {
  wait(nb::none());
  // Python would raise a pending KeyboardInterrupt as this returns, and so lose the result.
  check_signals();
  return take();
}

void PyOperation::submit() {
  is_submitted_ = true;
  if (!request_->has_ended()) {
    driver_as<ThreadDriver>().hand_over();
  }
}

bool PyOperation::cancel() {
  const bool is_cancelled = driver_->locked([this] {
    const bool is_pending = !request_->is_done();
    is_pending ? request_->discard() : request_->settle();
    return is_pending;
  });
  is_settled_ = true;
  request_->release_buffers();
  return is_cancelled;
}

bool PyOperation::has_ended() const {
  driver_->check_process();
  return request_->has_ended();
}

void bind_operation(nb::module_& module) {
  nb::class_<PyOperation>(module, "Operation", nb::is_generic(), nb::pooled())
      .def("take", &PyOperation::take)
      .def("discard", &PyOperation::discard)
      .def("poll", &PyOperation::poll)
      .def("wait", &PyOperation::wait, nb::arg().none())
      .def("finish", &PyOperation::finish)
      .def("settle", &PyOperation::settle)
      .def("submit", &PyOperation::submit)
      .def("cancel", &PyOperation::cancel)
      .def("has_ended", &PyOperation::has_ended);
}

}  // namespace verbline::python
