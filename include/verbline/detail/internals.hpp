#pragma once

#include <utility>

namespace verbline::detail {

/// Gives the library access to the private members of public classes.
struct Internals {
  template <class T, class... Args>
  static T make(Args&&... args) {
    return T(std::forward<Args>(args)...);
  }

  static constexpr const auto& of(const auto& object) noexcept { return object.internals(); }

  static auto& operation(auto& awaitable) noexcept { return awaitable.operation_; }
};

}  // namespace verbline::detail
