#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <verbline/verbline.hpp>

namespace verbline {

void PrintTo(Errc code, std::ostream* out);
void PrintTo(AccessPath path, std::ostream* out);
void PrintTo(Transport transport, std::ostream* out);
void PrintTo(const TagInfo& info, std::ostream* out);
void PrintTo(const Notice& notice, std::ostream* out);

}  // namespace verbline

namespace verbline::test {

inline constexpr Errc success{};

/// How a call or an operation ended. Compare it with an `Errc` or with `success`; a failed check
/// prints the error's message.
struct Outcome {
  bool operator==(Errc code) const;
  bool operator==(std::errc code) const;
  [[nodiscard]] std::string message() const;

  std::optional<Error> error;
};

void PrintTo(const Outcome& outcome, std::ostream* out);

Outcome outcome_of(const std::function<void()>& call);

testing::AssertionResult is_one_of(const Outcome& outcome, std::initializer_list<Errc> codes);
testing::AssertionResult mentions(std::string_view text, std::string_view words);

/// Whether it failed with `code`, and with `words` in a message of one line.
testing::AssertionResult says(const Outcome& outcome, Errc code, std::string_view words);

}  // namespace verbline::test

/// The `Outcome` of evaluating an expression.
#define OUTCOME(...) ::verbline::test::outcome_of([&] { static_cast<void>(__VA_ARGS__); })
