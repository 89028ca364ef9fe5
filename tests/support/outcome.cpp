#include "support/outcome.hpp"

#include <algorithm>
#include <ostream>

namespace verbline {

void PrintTo(Errc code, std::ostream* out) {
  *out << (code == test::success ? "success" : make_error_code(code).message());
}

void PrintTo(AccessPath path, std::ostream* out) { *out << to_string(path); }

void PrintTo(Transport transport, std::ostream* out) { *out << to_string(transport); }

void PrintTo(const TagInfo& info, std::ostream* out) {
  *out << "tag " << info.tag << ", " << info.length << " bytes from peer "
       << static_cast<std::uint64_t>(info.sender);
}

void PrintTo(const Notice& notice, std::ostream* out) {
  *out << "value " << notice.value << ", " << notice.length << " bytes from peer "
       << static_cast<std::uint64_t>(notice.sender);
}

}  // namespace verbline

namespace verbline::test {

bool Outcome::operator==(Errc code) const {
  return error ? error->code() == code : code == success;
}

bool Outcome::operator==(std::errc code) const { return error && error->code() == code; }

std::string Outcome::message() const { return error ? error->what() : ""; }

void PrintTo(const Outcome& outcome, std::ostream* out) {
  if (outcome.error) {
    *out << outcome.error->code().message() << " (" << outcome.message() << ")";
  } else {
    *out << "success";
  }
}

Outcome outcome_of(const std::function<void()>& call) {
  try {
    call();
    return {};
  } catch (const Error& error) {
    return {error};
  }
}

testing::AssertionResult is_one_of(const Outcome& outcome, std::initializer_list<Errc> codes) {
  const bool listed = std::ranges::any_of(codes, [&](Errc code) { return outcome == code; });
  return testing::AssertionResult(listed) << "it ended with " << testing::PrintToString(outcome);
}

testing::AssertionResult mentions(std::string_view text, std::string_view words) {
  return testing::AssertionResult(text.find(words) != std::string_view::npos)
         << "looked for \"" << words << "\" in \"" << text << '"';
}

testing::AssertionResult says(const Outcome& outcome, Errc code, std::string_view words) {
  if (outcome != code) {
    return is_one_of(outcome, {code});
  }
  if (mentions(outcome.message(), "\n")) {
    return testing::AssertionFailure() << "more than one line: " << outcome.message();
  }
  return mentions(outcome.message(), words);
}

}  // namespace verbline::test
