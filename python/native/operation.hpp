#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "driver.hpp"

namespace verbline::python {

/// The Python object for a request that has started. Destroying it discards the request, unless the
/// request was submitted and can go on by itself.
class PyOperation {
 public:
  PyOperation(std::shared_ptr<Driver> driver, std::unique_ptr<Request> request) noexcept
      : driver_(std::move(driver)), request_(std::move(request)) {}
  PyOperation(PyOperation&&) noexcept = default;
  PyOperation& operator=(PyOperation&&) = delete;
  ~PyOperation();

  /// Makes the result of a request that has ended final, and releases its buffers.
  void settle();

  /// Settles, and returns the result or raises the failure. It may be called again, but only by one
  /// thread at a time.
  nb::object take();

  void discard();

  /// For a `LoopDriver`; see its `poll`.
  std::uint64_t poll();

  /// For a `ThreadDriver`. `cancel` returns false, and does nothing, if the request has ended.
  bool wait(nb::handle timeout);
  nb::object finish();
  void submit();
  bool cancel();
  [[nodiscard]] bool has_ended() const;

 private:
  template <class D>
  D& driver_as() const;

  std::shared_ptr<Driver> driver_;
  std::unique_ptr<Request> request_;
  nb::object result_;
  bool is_submitted_ = false;
  bool is_settled_ = false;
};

/// Converts the value of an operation, if it has one, as nanobind does.
struct ToPython {
  nb::object operator()() const { return nb::none(); }
  nb::object operator()(auto value) const { return nb::cast(std::move(value)); }
};

/// Starts the operation that `make` returns. `make` runs under the driver's lock, and `convert`
/// with the GIL. `put_back` also runs under the lock, and returns `RequestFor::put_back`.
template <class Make, class Convert = ToPython, class PutBack = std::nullptr_t>
PyOperation start(const std::shared_ptr<Driver>& driver, OperationBuffers buffers, Timeout timeout,
                  Make make, Convert convert = {}, PutBack put_back = nullptr) {
  driver->release_detached();
  const bool is_long = buffers.size() >= Driver::long_transfer;
  auto request = std::make_unique<RequestFor<std::invoke_result_t<Make>, Convert>>(
      *driver, std::move(buffers), std::move(convert));
  auto& started = *request;
  PyOperation operation(driver, std::move(request));
  driver->locked(
      [&] {
        driver->worker();
        started.awaitable.emplace(make());
        if constexpr (!std::is_null_pointer_v<PutBack>) {
          started.put_back = put_back();
        }
        driver->launch(started, timeout);
      },
      is_long);
  return operation;
}

void bind_operation(nb::module_& module);

}  // namespace verbline::python
