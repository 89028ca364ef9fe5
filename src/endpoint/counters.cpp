#include <fmt/format.h>

#include <array>
#include <string_view>
#include <utility>
#include <verbline/counters.hpp>

namespace verbline {
namespace {

using Field = std::pair<std::string_view, std::uint64_t EndpointCounters::*>;

constexpr std::array fields{
    Field{"messages_sent", &EndpointCounters::messages_sent},
    Field{"messages_received", &EndpointCounters::messages_received},
    Field{"bytes_sent", &EndpointCounters::bytes_sent},
    Field{"bytes_received", &EndpointCounters::bytes_received},
    Field{"announced_messages", &EndpointCounters::announced_messages},
    Field{"unexpected_messages", &EndpointCounters::unexpected_messages},
    Field{"unmatched_bytes", &EndpointCounters::unmatched_bytes},
    Field{"writes", &EndpointCounters::writes},
    Field{"reads", &EndpointCounters::reads},
    Field{"atomics", &EndpointCounters::atomics},
    Field{"mapped_bytes", &EndpointCounters::mapped_bytes},
    Field{"kernel_bytes", &EndpointCounters::kernel_bytes},
    Field{"device_bytes", &EndpointCounters::device_bytes},
    Field{"framed_bytes", &EndpointCounters::framed_bytes},
    Field{"credit_stalls", &EndpointCounters::credit_stalls},
    Field{"stream_stalls", &EndpointCounters::stream_stalls},
    Field{"link_stalls", &EndpointCounters::link_stalls},
    Field{"accesses_denied", &EndpointCounters::accesses_denied},
    Field{"peer_accesses_denied", &EndpointCounters::peer_accesses_denied},
};
static_assert(fields.size() * sizeof(std::uint64_t) == sizeof(EndpointCounters));

void append(std::string& text, std::string_view name, std::uint64_t value) {
  if (value != 0) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  }
}

}  // namespace

EndpointCounters& EndpointCounters::operator+=(const EndpointCounters& other) noexcept {
  for (const auto& [name, field] : fields) {
    this->*field += other.*field;
  }
  return *this;
}

std::string to_string(const EndpointCounters& counters) {
  std::string text;
  for (const auto& [name, field] : fields) {
    append(text, name, counters.*field);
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
