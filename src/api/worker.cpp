#include <iostream>
#include <utility>
#include <vector>
#include <verbline/combinators.hpp>
#include <verbline/scope.hpp>
#include <verbline/worker.hpp>

#include "api/dial.hpp"
#include "api/held.hpp"
#include "api/listener_state.hpp"
#include "api/worker_state.hpp"
#include "protocol/grant_state.hpp"

// A worker's connections and grants. How it makes progress is in worker_progress.cpp.

namespace verbline {
namespace {

using detail::Ref;
using detail::WorkerState;

// These tasks hold a share in the worker's state, since the worker may move or go while they wait.

Task<Endpoint> connect_by(Ref<WorkerState> worker, std::string target,
                          Task<detail::Agreement> handshake) {
  worker->check_alive("connect");
  Result<detail::Agreement> agreement = co_await as_result(std::move(handshake));
  if (!agreement) {
    throw detail::in_context("connect to " + target, agreement.error());
  }
  co_return worker->adopt(std::move(agreement).value());
}

Task<Endpoint> next_arrival(Ref<WorkerState> worker) {
  while (true) {
    worker->check_alive("accept");
    if (std::optional<Endpoint> endpoint = worker->take_arrival()) {
      co_return *std::move(endpoint);
    }
    co_await worker->arrived().wait("accept");
  }
}

Task<> flush_endpoints(Ref<WorkerState> worker) {
  worker->check_alive("flush");
  std::vector<decltype(as_result(std::declval<EndpointWait>()))> flushes;
  for (Ref<detail::Connection>& connection : worker->hub().connections()) {
    if (connection->is_open()) {
      flushes.push_back(
          as_result(detail::EndpointFactory::referring(std::move(connection)).flush()));
    }
  }
  const std::vector<Result<void>> results = co_await when_all(std::move(flushes));
  for (const Result<void>& result : results) {
    result.value();
  }
}

}  // namespace

Scope::Scope(Worker& worker) : Scope(worker.state().loop()) {}

Worker::Worker(const Context& context, const WorkerOptions& options)
    : context_(context),
      state_(detail::make_ref<WorkerState>(context.settings_, options)),
      hub_(state_->hub()) {}

Worker::Worker(Worker&& other) noexcept = default;

Worker& Worker::operator=(Worker&& other) noexcept {
  Worker old(std::move(other));
  std::swap(context_, old.context_);
  std::swap(state_, old.state_);
  std::swap(hub_, old.hub_);
  return *this;
}

Worker::~Worker() {
  if (state_) {
    state_->shut_down();
  }
}

WorkerState& Worker::state() const { return held(state_, "this call", "worker"); }

Descriptor Worker::address() {
  state().check_alive("address");
  return Descriptor(state().address());
}

Listener Worker::listen(const SocketAddress& address, const ListenOptions& options) {
  state().check_alive("listen");
  return Listener(detail::make_ref<detail::ListenerState>(state(), address, options.key));
}

Listener Worker::listen(std::string_view address, const ListenOptions& options) {
  return listen(SocketAddress::parse(address), options);
}

Task<Endpoint> Worker::connect(const Descriptor& descriptor, const ConnectOptions& options) {
  WorkerState& self = state();
  return connect_by(state_, fmt::format("worker {:016x}", descriptor.data().worker.worker_id),
                    dial(self.loop(), self.party(), descriptor, options.transports));
}

Task<Endpoint> Worker::connect(const SocketAddress& address, const ConnectOptions& options) {
  WorkerState& self = state();
  return connect_by(state_, detail::printable(to_string(address)),
                    dial(self.loop(), self.party(), address, detail::sha256(bytes_of(options.key)),
                         options.transports));
}

Task<Endpoint> Worker::connect(std::string_view address, const ConnectOptions& options) {
  return connect(SocketAddress::parse(address), options);
}

Task<Endpoint> Worker::accept() { return next_arrival(Ref(state())); }

Endpoint Worker::endpoint(PeerId id) {
  return detail::EndpointFactory::referring(state().hub().find(id));
}

Task<> Worker::flush() { return flush_endpoints(Ref(state())); }

std::optional<TagInfo> Worker::try_tag_probe(Tag tag, TagMask mask) const {
  return state().hub().peek({.tag = tag, .mask = mask});
}

Grant Worker::grant(const Region& region, Access access, const GrantOptions& options) {
  state().check_alive("grant");
  if (region.state_ == nullptr) {
    throw detail::empty_handle("grant", "region");
  }
  const std::uint64_t rest = region.size() - std::min(options.offset, region.size());
  const detail::Bounds bounds{.size = options.size.value_or(rest), .rights = access};
  try {
    auto permit = detail::Permit::create(region.state_, options.offset, bounds);
    detail::DescriptorData data = state().address();
    data.kind = Descriptor::Kind::grant;
    data.secret = detail::random_value<detail::Secret>();
    data.size = bounds.size;
    data.access = access;
    data.strict = options.strict;
    data.allow_messages = options.allow_messages;
    return Grant(
        detail::make_ref<detail::GrantState>(state().hub(), std::move(permit), std::move(data)));
  } catch (const Error& error) {
    throw detail::in_context("grant", error);
  }
}

std::size_t Worker::unmatched_bytes() const { return state().hub().budget().held(); }

void Worker::print_info() const { print_info(std::cerr); }

void Worker::print_info(std::ostream& out) const {
  const detail::Hub& hub = state().hub();
  out << to_string(context_.info())
      << fmt::format("Worker {:016x}\n  unmatched: {} of {} bytes\n", state().party().worker_id,
                     hub.budget().held(), hub.budget().total());
  for (const Ref<detail::Connection>& connection : hub.connections()) {
    out << fmt::format("  {}: {}\n", connection->name(),
                       connection->is_open() ? connection->reason() : connection->cause().what());
  }
}

}  // namespace verbline
