#include <fmt/format.h>

#include <string_view>
#include <verbline/counters.hpp>

#include "endpoint/counter_fields.hpp"
#include "util/units.hpp"

namespace verbline {
namespace {

void append(std::string& text, std::string_view name, std::uint64_t value) {
  if (value != 0) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  }
}

}  // namespace

// The sums saturate, so that a peer's report cannot make a counter decrease.

EndpointCounters& EndpointCounters::operator+=(const EndpointCounters& other) noexcept {
  for (const auto& field : detail::endpoint_counter_fields) {
    this->*field.member = detail::saturating_add(this->*field.member, other.*field.member);
  }
  return *this;
}

AccessCounters& AccessCounters::operator+=(const AccessCounters& other) noexcept {
  bytes_read = detail::saturating_add(bytes_read, other.bytes_read);
  bytes_written = detail::saturating_add(bytes_written, other.bytes_written);
  atomics = detail::saturating_add(atomics, other.atomics);
  refusals = detail::saturating_add(refusals, other.refusals);
  return *this;
}

std::string to_string(const EndpointCounters& counters) {
  std::string text;
  for (const auto& field : detail::endpoint_counter_fields) {
    append(text, field.name, counters.*field.member);
  }
  return text;
}

std::string to_string(const WorkerCounters& counters) {
  std::string text = to_string(counters.endpoints);
  append(text, "connections_made", counters.connections_made);
  append(text, "connections_lost", counters.connections_lost);
  append(text, "callers_refused", counters.callers_refused);
  return text;
}

}  // namespace verbline
