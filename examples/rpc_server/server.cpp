#include "server.hpp"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <utility>

namespace rpc {
namespace {

using std::chrono::milliseconds;

/// With `max_payload`, it bounds the memory that one client can make the server use.
constexpr std::size_t max_calls_per_client = 16;
constexpr milliseconds longest_call = std::chrono::minutes(1);

vl::Task<> reverse(vl::ActiveMessage& call, milliseconds work) {
  std::vector<std::byte> payload(call.payload_size());
  co_await call.fetch(payload);
  if (work.count() != 0) {
    co_await vl::sleep_for(work);
  }
  std::ranges::reverse(payload);
  const Status status = Status::done;
  co_await call.respond(vl::bytes_of(status), payload);
}

/// It holds `permit` until it ends. A failed connection is for `serve_client` to report.
vl::Task<> answer(vl::ActiveMessage call, Request request, [[maybe_unused]] vl::Permit permit) {
  Status status = Status::too_long;
  if (call.payload_size() <= max_payload) {
    const milliseconds limit = std::min(milliseconds(request.limit_ms), longest_call);
    const vl::Result<void> answered =
        co_await vl::as_result(vl::within(limit, reverse(call, milliseconds(request.work_ms))));
    if (answered) {
      co_return;
    }
    status = Status::given_up;
  }
  static_cast<void>(
      co_await vl::as_result(vl::within(longest_call, call.respond(vl::bytes_of(status)))));
}

vl::Task<> serve_client(vl::Worker& worker, vl::Endpoint client) try {
  vl::Semaphore in_flight(max_calls_per_client);
  vl::Scope calls(worker);
  for (;;) {
    vl::Permit permit = co_await in_flight.acquire();
    vl::ActiveMessage call = co_await client.am_recv(reverse_id);
    const auto request = vl::value_of<Request>(call.header());
    calls.spawn(answer(std::move(call), request, std::move(permit)));
  }
} catch (const vl::Error& error) {
  // A misbehaving client ends only its own connection.
  if (error.code() != vl::Errc::closed && error.code() != vl::Errc::cancelled) {
    std::clog << "Server: " << error.what() << '\n';
  }
}

vl::Task<> serve(vl::Worker& worker, vl::Listener& listener) {
  vl::Scope clients(worker);
  for (;;) {
    clients.spawn(serve_client(worker, co_await listener.accept()));
  }
}

}  // namespace

Server::Server(vl::SocketAddress address, std::size_t worker_count) : address_(std::move(address)) {
  const vl::Context context;
  for (std::size_t index = 0; index < worker_count; ++index) {
    vl::WorkerThread& thread = workers_.emplace_back(context);
    const vl::Shared<vl::Listener> listener = thread.run(
        [this](vl::Worker& worker) { return worker.listen(address_, {.share_port = true}); });
    // If the port was zero, the first listener has chosen it.
    address_ = thread.run([&] { return listener->address(); });
    serving_.push_back(
        thread.submit([listener](vl::Worker& worker) { return serve(worker, *listener); }));
  }
}

std::vector<vl::WorkerMetrics> Server::metrics() {
  std::vector<vl::WorkerMetrics> all;
  all.reserve(workers_.size());
  for (vl::WorkerThread& thread : workers_) {
    all.push_back(thread.run([](const vl::Worker& worker) { return worker.metrics(); }));
  }
  return all;
}

}  // namespace rpc
