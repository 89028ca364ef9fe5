#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <string_view>
#include <type_traits>
#include <verbline/detail/ref.hpp>

#include "util/errors.hpp"

// How the program's threads enter the core, and how a failure reaches them.

namespace verbline::detail::dropin {

/// Holds the one lock that protects all of the device. The thread cannot be cancelled meanwhile,
/// because the calls of a real device have no cancellation point on their data path.
/// It restores `errno`, because programs clean up after a failure before they read that.
class Call : NonMovable {
 public:
  Call() noexcept;
  ~Call();

  /// Whether a signal handler has made this call within another. It must then leave the device
  /// alone.
  [[nodiscard]] bool is_nested() const noexcept { return is_nested_; }

  /// The program is about to cancel a thread. Until it first does, a call that has the lock's bias
  /// does not disable cancellation, which would cost what the bias saves.
  static void expect_cancellation() noexcept;

  /// Within a `Call`: waits, without the lock, until `is_done` holds after a `notify_all`.
  static void wait_until(const std::function<bool()>& is_done);
  static void notify_all() noexcept;
  /// Within a `Call`: sleeps without the lock.
  static void sleep_for(std::chrono::microseconds time);

  /// Runs `last_work` under the lock, unless the lock stays taken. That is the case if a signal
  /// handler calls `exit` within a `Call`.
  static void try_at_exit(void (*last_work)());

 private:
  int programs_errno_ = errno;
  bool is_nested_;
};

/// Fails the current call with the `errno` value `code`. The text goes to the log.
template <class... Args>
[[noreturn]] void refuse(int code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(std::error_code(code, std::generic_category()),
              fmt::format(format, std::forward<Args>(args)...));
}

inline void check_at_most(std::string_view name, std::uint64_t value, std::uint64_t maximum) {
  if (value > maximum) [[unlikely]] {
    refuse(EINVAL, "{} is {}, and the most is {}", name, value, maximum);
  }
}

/// Fails with `EOPNOTSUPP` if `flags` has a bit that `supported` lacks.
inline void check_supported(std::string_view name, std::uint64_t flags, std::uint64_t supported) {
  if ((flags & ~supported) != 0) {
    refuse(EOPNOTSUPP, "{} has the bits {:#x}, which the device does not support", name,
           flags & ~supported);
  }
}

/// Logs why the function `name` has failed, and returns the `errno` value.
int note_failure(const char* name, const std::exception& error) noexcept;

/// What a function that returns a number gives on a failure. A pointer is then null.
enum class OnFailure : std::uint8_t { error_number, minus_one, negative_error_number };

template <std::size_t size>
struct FunctionName {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a string literal is one.
  constexpr FunctionName(const char (&name)[size]) noexcept {
    std::copy_n(name, size, text.begin());
  }

  std::array<char, size> text{};
};

template <FunctionName name, auto function, OnFailure on_failure, class = decltype(function)>
struct Entry;

template <FunctionName name, auto function, OnFailure on_failure, class Value, class... Args>
struct Entry<name, function, on_failure, Value (*)(Args...)> {
  using Returned = std::conditional_t<std::is_void_v<Value>, int, Value>;

  static Returned call(Args... args) {
    int code = EDEADLK;
    if (const Call locked; !locked.is_nested()) [[likely]] {
      try {
        if constexpr (std::is_void_v<Value>) {
          function(args...);
          return 0;
        } else {
          return function(args...);
        }
      } catch (const std::exception& error) {
        code = note_failure(name.text.data(), error);
      }
    }
    errno = code;
    if constexpr (std::is_pointer_v<Value>) {
      return nullptr;
    } else if constexpr (on_failure == OnFailure::error_number) {
      return code;
    } else {
      return on_failure == OnFailure::minus_one ? -1 : -code;
    }
  }
};

/// A C function that runs `function` within a `Call`, and turns an exception into `errno` and a
/// return value. If `function` returns nothing, success is 0.
template <FunctionName name, auto function, OnFailure on_failure = OnFailure::error_number>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes passing `name` on for a cast.
inline constexpr auto entry = &Entry<name, function, on_failure>::call;

}  // namespace verbline::detail::dropin
