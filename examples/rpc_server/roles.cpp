#include "roles.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <random>
#include <vector>

#include "../child.hpp"

namespace rpc {
namespace {

using namespace std::chrono_literals;

constexpr Request prompt{.limit_ms = 60'000};

/// Makes one call with random bytes, and checks the response. Returns false if the server has given
/// the call up.
vl::Task<bool> reverse(vl::Endpoint& server, std::size_t size, Request request,
                       std::chrono::milliseconds timeout = 1min) {
  static std::minstd_rand random(static_cast<unsigned>(getpid()));
  std::vector<std::byte> payload(size);
  std::ranges::generate(payload, [] { return static_cast<std::byte>(random() >> 8U); });
  vl::ActiveMessage response =
      co_await server.call(reverse_id, vl::bytes_of(request), payload, {.timeout = timeout});
  std::vector<std::byte> reversed(response.payload_size());
  const vl::Result<void> fetched = co_await vl::as_result(response.fetch(reversed));
  if (vl::value_of<Status>(response.header()) == Status::given_up ||
      fetched.code() == vl::Errc::aborted) {
    co_return false;
  }
  fetched.value();
  std::ranges::reverse(reversed);
  require(reversed == payload, "a response is damaged, or is another call's");
  co_return true;
}

vl::Task<> reverse_each_size(vl::Endpoint& server, std::size_t first_size) {
  for (std::size_t size = first_size; size <= max_payload; size = (8 * size) + 1) {
    const bool is_done = co_await reverse(server, size, prompt);
    require(is_done, "the server gave a call up");
  }
}

vl::Task<> be_busy(vl::Worker& worker, vl::Endpoint& server) {
  vl::Scope callers(worker);
  for (std::size_t caller = 0; caller < 24; ++caller) {
    callers.spawn(reverse_each_size(server, caller));
  }
  co_await callers.join();
}

/// Makes long calls, which the server may give up. Meanwhile the process gets `signal`.
vl::Task<> be_interrupted(vl::Worker& worker, vl::Endpoint& server, int signal) {
  const Request request{.work_ms = 50, .limit_ms = 300};
  {
    const std::jthread misfortune = signal_soon(signal);
    for (int round = 0; round < 3; ++round) {
      static_cast<void>(co_await reverse(server, max_payload, request));
    }
  }
  co_await be_busy(worker, server);
}

vl::Task<> be_late(vl::Endpoint& server) {
  const Request slow{.work_ms = 300, .limit_ms = prompt.limit_ms};
  const vl::Result<bool> first = co_await vl::as_result(reverse(server, 100, slow, 50ms));
  require(first.code() == vl::Errc::timed_out, "a call outlasted its time");
  // The first response arrives while this call waits.
  const bool is_done = co_await reverse(server, 100, slow);
  require(is_done && server.counters().late_responses == 1, "the late response was not dropped");
}

}  // namespace

vl::Task<> play(std::string_view role, vl::Worker& worker, vl::Endpoint& server) {
  if (role == "busy") {
    return be_busy(worker, server);
  }
  if (role == "late") {
    return be_late(server);
  }
  require(role == "killed" || role == "stopped", "there is no such role");
  return be_interrupted(worker, server, role == "killed" ? SIGKILL : SIGSTOP);
}

}  // namespace rpc
