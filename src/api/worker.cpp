#include <iostream>
#include <utility>
#include <vector>
#include <verbline/combinators.hpp>
#include <verbline/scope.hpp>
#include <verbline/worker.hpp>

#include "connect/connector.hpp"
#include "qp/qp.hpp"
#include "ucx/peers.hpp"
#include "util/held.hpp"
#include "worker/native_listener.hpp"
#include "worker/worker_core.hpp"

// The functions of `Worker` for connections and diagnostics. Those for its states and its progress
// are in worker_progress.cpp, and those for grants in worker_grants.cpp.

namespace verbline {
namespace {

using detail::LocalInfo;
using detail::Ref;
using detail::WorkerCore;
using detail::WorkerGuard;

// These tasks hold a reference to the `WorkerCore`, since the `Worker` may be moved or destroyed
// while they wait.

/// It calls `connect` only when the task starts, because a restart of the worker before then
/// changes the `LocalInfo`.
Task<Endpoint> connect_endpoint(Ref<WorkerCore> worker, std::string target,
                                detail::ConnectionManager::Connect connect) {
  worker->check_alive("connect");
  Task<detail::HandshakeResult> handshake = connect(worker->local_info());
  Result<detail::HandshakeResult> result =
      co_await as_result(worker->unless_stopped(std::move(handshake)));
  if (!result) {
    throw detail::in_context("connect to " + target, result.error());
  }
  co_return worker->adopt(std::move(result).value());
}

Task<Endpoint> accept_peer(Ref<WorkerCore> worker) {
  while (true) {
    worker->check_alive("accept");
    if (std::optional<Endpoint> endpoint = worker->try_accept()) {
      co_return *std::move(endpoint);
    }
    co_await worker->peer_connected().wait("accept");
  }
}

std::optional<AsyncEvent> take_event(const WorkerCore& worker) {
  const WorkerGuard locked(worker.loop());
  return worker.device().take_event();
}

Task<AsyncEvent> next_event_of(Ref<WorkerCore> worker) {
  while (true) {
    if (const std::optional<AsyncEvent> event = take_event(*worker)) {
      co_return *event;
    }
    worker->check_alive("next_event");
    co_await worker->device().reported().wait("next_event");
  }
}

std::vector<Endpoint> open_endpoints(const WorkerCore& worker) {
  const WorkerGuard locked(worker.loop());
  std::vector<Endpoint> endpoints;
  for (Ref<detail::Connection>& connection : worker.tables().endpoints().listed()) {
    if (connection->is_open()) {
      endpoints.push_back(detail::EndpointFactory::referring(std::move(connection)));
    }
  }
  return endpoints;
}

Task<> flush_endpoints(Ref<WorkerCore> worker) {
  worker->check_alive("flush");
  std::vector<decltype(as_result(std::declval<EndpointWait>()))> flushes;
  for (Endpoint& endpoint : open_endpoints(*worker)) {
    flushes.push_back(as_result(endpoint.flush()));
  }
  const std::vector<Result<void>> results = co_await when_all(std::move(flushes));
  for (const Result<void>& result : results) {
    result.value();
  }
}

std::string describe(WorkerCore& worker) {
  const WorkerGuard locked(worker.loop());
  detail::WorkerTables& tables = worker.tables();
  std::string text = fmt::format(
      "Worker {:016x}, {}\n  unmatched: {} of {} bytes\n", worker.local_info().worker_id,
      to_string(worker.lifecycle().state()), tables.budget().held(), tables.budget().total());
  const auto add_counters = [&](const auto& counters) {
    if (const std::string line = to_string(counters); !line.empty()) {
      text += fmt::format("    {}\n", line);
    }
  };
  add_counters(worker.counters());
  for (const Ref<detail::Connection>& connection : tables.endpoints().listed()) {
    text += fmt::format("  {}: {}\n", connection->name(),
                        connection->is_open() ? connection->reason() : connection->cause().what());
    add_counters(connection->counters());
  }
  worker.device().for_each_qp([&](const detail::Qp& qp) {
    text += fmt::format("  queue pair {:#x}: {}\n", qp.number(), to_string(qp.visible_state()));
  });
  return text;
}

}  // namespace

Scope::Scope(Worker& worker) : Scope(worker.core().loop()) {}

Worker::Worker(const Context& context, const WorkerOptions& options)
    : context_(context),
      core_(detail::make_ref<WorkerCore>(context.settings_, options)),
      tables_(core_->tables()) {}

Worker::Worker(Worker&& other) noexcept = default;

Worker& Worker::operator=(Worker&& other) noexcept {
  Worker old(std::move(other));
  std::swap(context_, old.context_);
  std::swap(core_, old.core_);
  std::swap(tables_, old.tables_);
  return *this;
}

Worker::~Worker() {
  if (core_) {
    core_->shut_down();
  }
}

WorkerCore& Worker::core() const { return held(core_, "this call", "worker"); }

Descriptor Worker::address() {
  return detail::make_descriptor(core().connection_manager("address").address());
}

Listener Worker::listen(const SocketAddress& address, const ListenOptions& options) {
  core().check_alive("listen");
  if (address.protocol() == SocketAddress::Protocol::ucx) {
    return Listener(detail::ucx::listen(core(), address, options));
  }
  return Listener(Ref<detail::ListenerImpl>(
      detail::make_ref<detail::NativeListener>(core(), address, options)));
}

Listener Worker::listen(std::string_view address, const ListenOptions& options) {
  return listen(SocketAddress::parse(address), options);
}

Task<Endpoint> Worker::connect(const Descriptor& descriptor, const ConnectOptions& options) {
  WorkerCore& self = core();
  if (descriptor.kind() == Descriptor::Kind::dc_target) {
    throw Error(Errc::invalid_argument,
                "connect: the descriptor names a DC target, which only a DC initiator reaches");
  }
  if (descriptor.kind() == Descriptor::Kind::queue_pair) {
    throw Error(Errc::invalid_argument,
                "connect: the descriptor names a queue pair, which only a queue pair connects to");
  }
  if (!options.key.empty()) {
    throw Error(Errc::invalid_argument,
                "connect: a key is for a listener; a descriptor holds its own secret");
  }
  return connect_endpoint(
      Ref(self), fmt::format("worker {:016x}", detail::data_of(descriptor).worker.worker_id),
      [descriptor, params = detail::client_params_of(options)](const LocalInfo& local) {
        return connect_to(local, descriptor, params);
      });
}

Task<Endpoint> Worker::connect(const SocketAddress& address, const ConnectOptions& options) {
  WorkerCore& self = core();
  if (address.protocol() == SocketAddress::Protocol::ucx) {
    return detail::ucx::connect(self, address, options);
  }
  return connect_endpoint(
      Ref(self), detail::printable(to_string(address)),
      [address, key = std::string(options.key), params = detail::client_params_of(options)](
          const LocalInfo& local) { return connect_to_listener(local, address, key, params); });
}

Task<Endpoint> Worker::connect(std::string_view address, const ConnectOptions& options) {
  return connect(SocketAddress::parse(address), options);
}

Task<Endpoint> Worker::accept() { return accept_peer(Ref(core())); }

Endpoint Worker::endpoint(PeerId id) {
  const WorkerGuard locked(core().loop());
  return detail::EndpointFactory::referring(core().tables().endpoints().find(id));
}

Task<> Worker::flush() { return flush_endpoints(Ref(core())); }

std::optional<TagInfo> Worker::try_tag_probe(Tag tag, TagMask mask) const {
  const WorkerGuard locked(core().loop());
  return core().tables().tags().peek({.tag = tag, .mask = mask});
}

std::size_t Worker::tag_discard(Tag tag, TagMask mask) {
  const WorkerGuard locked(core().loop());
  return core().tables().tags().discard({.tag = tag, .mask = mask});
}

Task<AsyncEvent> Worker::next_event() { return next_event_of(Ref(core())); }

std::optional<AsyncEvent> Worker::try_next_event() { return take_event(core()); }

std::size_t Worker::unmatched_bytes() const {
  const WorkerGuard locked(core().loop());
  return core().tables().budget().held();
}

WorkerCounters Worker::counters() const {
  const WorkerGuard locked(core().loop());
  return core().counters();
}

WorkerMetrics Worker::metrics() const {
  const WorkerGuard locked(core().loop());
  detail::WorkerTables& tables = core().tables();
  WorkerMetrics metrics{.worker_id = core().local_info().worker_id,
                        .counters = core().counters(),
                        .unmatched_budget = tables.budget().total(),
                        .unmatched_bytes = tables.budget().held(),
                        .peers = {},
                        .grants = tables.grants().metrics()};
  for (const Ref<detail::Connection>& connection : tables.endpoints().listed()) {
    if (!connection->has_ended()) {
      metrics.peers.push_back({.id = connection->id(),
                               .name = connection->name(),
                               .transport = connection->traits().transport,
                               .counters = connection->counters(),
                               .open_leases = connection->rma_target().open_leases()});
      metrics.open_leases += metrics.peers.back().open_leases;
    }
  }
  metrics.open_connections = metrics.peers.size();
  metrics.open_grants = metrics.grants.size();
  return metrics;
}

VerbsCounters Worker::verbs_counters() const {
  const detail::ib::RdmaDevice* device = core().rdma_device();
  if (device == nullptr) {
    return {};
  }
  const detail::ib::Counters& counts = *device->counters;
  return {.doorbells = counts.doorbells,
          .requests = counts.requests,
          .inline_requests = counts.inline_requests,
          .receive_doorbells = counts.receive_doorbells,
          .send_completions = counts.send_completions,
          .receive_completions = counts.receive_completions,
          .copied_bytes = counts.copied_bytes,
          .registrations = counts.registrations};
}

void Worker::print_info() const { print_info(std::cerr); }

void Worker::print_info(std::ostream& out) const {
  out << to_string(context_.info()) << describe(core());
}

}  // namespace verbline
