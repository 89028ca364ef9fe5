#pragma once

#include <memory>
#include <utility>

#include "driver.hpp"
#include "util/errors.hpp"

namespace verbline::python {

/// An object of a worker, such as an endpoint. Any thread may use and destroy it, with the GIL.
template <class T>
class Owned {
 public:
  /// `kind` names the object in errors, and must be a literal.
  Owned(std::shared_ptr<Driver> driver, const char* kind, T object)
      : driver_(std::move(driver)), kind_(kind), object_(std::make_unique<T>(std::move(object))) {}
  Owned(Owned&&) noexcept = default;
  Owned& operator=(Owned&&) = delete;
  ~Owned() {
    if (driver_ != nullptr) {
      close();
    }
  }

  [[nodiscard]] const std::shared_ptr<Driver>& driver() const noexcept { return driver_; }

  /// Needs the driver's lock.
  T& get() {
    if (object_ == nullptr) [[unlikely]] {
      throw detail::make_error(Errc::closed, "the {} is closed", kind_);
    }
    return *object_;
  }

  /// Calls `function` with the object, under the driver's lock.
  template <class F>
  auto use(F function) {
    return driver_->locked([&] { return std::invoke(function, get()); });
  }

  /// Raises unless the object belongs to `driver`.
  void check_worker(const std::shared_ptr<Driver>& driver) const {
    if (driver != driver_) [[unlikely]] {
      throw detail::make_error(Errc::invalid_argument, "the {} belongs to another worker", kind_);
    }
  }

  /// Destroys the object. A forked child leaves it alone, since it may be in the middle of a
  /// change.
  void close() {
    if (driver_->is_inherited()) {
      std::ignore = object_.release();
    } else {
      driver_->locked([this] { object_.reset(); });
    }
  }

 private:
  std::shared_ptr<Driver> driver_;
  const char* kind_;
  std::unique_ptr<T> object_;
};

}  // namespace verbline::python
