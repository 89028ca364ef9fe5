#pragma once

#include <cstddef>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>
#include <verbline/error.hpp>

namespace verbline {

/// A value or an `Error`, like `std::expected<T, Error>`. `as_result` returns this type.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  [[nodiscard]] bool has_value() const noexcept { return state_.index() == 0; }
  explicit operator bool() const noexcept { return has_value(); }

  /// The value. If there is no value, this throws the error, and so do `*` and `->`.
  [[nodiscard]] T& value() & { return value_of(*this); }
  [[nodiscard]] const T& value() const& { return value_of(*this); }
  [[nodiscard]] T&& value() && { return std::move(value_of(*this)); }
  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T&& operator*() && { return std::move(value()); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

  [[nodiscard]] T value_or(T other) const& { return has_value() ? value() : std::move(other); }

  /// The error. Throws `std::bad_variant_access` if there is none.
  [[nodiscard]] const Error& error() const { return std::get<1>(state_); }

  /// The error's code, or an empty code.
  [[nodiscard]] std::error_code code() const {
    return has_value() ? std::error_code() : error().code();
  }

 private:
  static auto& value_of(auto& self) {
    if (!self.has_value()) {
      throw Error(self.error());
    }
    return std::get<0>(self.state_);
  }

  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : state_(std::move(error)) {}

  [[nodiscard]] bool has_value() const noexcept { return state_.has_value(); }
  explicit operator bool() const noexcept { return has_value(); }

  /// Throws the error, if there is one.
  void value() const { static_cast<void>(state_.value()); }

  [[nodiscard]] const Error& error() const { return state_.error(); }
  [[nodiscard]] std::error_code code() const { return state_.code(); }

 private:
  Result<std::monostate> state_{std::monostate{}};
};

/// The result of `when_any`.
template <class... Values>
struct AnyResult {
  /// The position of the first operation that succeeded.
  std::size_t index = 0;
  /// The value of each operation that succeeded. Several can succeed if they end together.
  std::tuple<std::optional<Values>...> values;
};

}  // namespace verbline
