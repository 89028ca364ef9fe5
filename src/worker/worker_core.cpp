#include "worker/worker_core.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "transport/fault/faulty_link.hpp"
#include "worker/listener_impl.hpp"

namespace verbline::detail {
namespace {

LocalInfo make_local_info(std::shared_ptr<const Settings> settings, const WorkerOptions& options) {
  using namespace std::chrono_literals;
  if (options.unmatched_budget < CreditPools::min_total) {
    throw make_error(Errc::invalid_argument, "unmatched_budget is {} bytes, and the least is {}",
                     options.unmatched_budget, CreditPools::min_total);
  }
  if (options.keep_alive < 2s) {
    throw make_error(Errc::invalid_argument, "keep_alive is {} ms, and the least is 2 s",
                     options.keep_alive.count());
  }
  if (options.handshake_timeout <= 0ms) {
    throw make_error(Errc::invalid_argument, "handshake_timeout is {} ms, and must be positive",
                     options.handshake_timeout.count());
  }
  check_plan(options.faults);
  return {.settings = std::move(settings),
          .place = NamespaceIds::here(),
          // No arithmetic on it may overflow.
          .keep_alive = std::min<std::chrono::milliseconds>(options.keep_alive, 24h),
          .handshake_timeout = options.handshake_timeout};
}

}  // namespace

WorkerCore::WorkerCore(std::shared_ptr<const Settings> settings, const WorkerOptions& options)
    : options_(options),
      local_info_(make_local_info(std::move(settings), options)),
      loop_(make_ref<Loop>(local_info_.settings->logger)),
      tables_(make_ref<WorkerTables>(*loop_, options.unmatched_budget, local_info_.keep_alive)),
      device_(has_hw_device() ? Ref<Device>(verbs::make_hw_device(
                                    *loop_, *local_info_.settings->cards.chosen, counters_))
                              : Ref<Device>(make_ref<SoftDevice>(*loop_))),
      spinner_(options.spin),
      lifecycle_(*loop_, *this, options.start_running ? WorkerState::running : WorkerState::idle) {
  options.start_running ? open() : close();
}

void WorkerCore::open() {
  // So descriptors from before a stop name a worker that is gone.
  local_info_.worker_id = random_value<std::uint64_t>() | 1U;
  if (const Settings& settings = *local_info_.settings; has_hw_device()) {
    local_info_.card = verbs::make_link_factory({.port = *settings.cards.chosen,
                                                 .counters = counters_,
                                                 .regions = settings.regions,
                                                 .keep_alive = local_info_.keep_alive,
                                                 .direct = settings.direct});
  }
  auto* in_software = has_hw_device() ? nullptr : static_cast<SoftDevice*>(device_.get());
  connection_manager_ = std::make_unique<ConnectionManager>(
      local_info_, *tables_, in_software, options_,
      [this](HandshakeResult made) { on_arrival(std::move(made)); });
  tables_->reopen();
  device_->start();
}

void WorkerCore::close() noexcept {
  const WorkerGuard locked(*loop_);
  connection_manager_.reset();
  while (ListenerImpl* listener = listeners_.first()) {
    listener->close("the worker was stopped or destroyed");
  }
  tables_->shut_down();
  ucp_worker_.reset();
  exported_.clear();
  if (local_info_.card != nullptr) {
    local_info_.card->close();
  }
  device_->stop();
  arrivals_.clear();
  arrived_.notify_all();
  stopped_.notify_all();
}

void WorkerCore::shut_down() noexcept {
  close();
  lifecycle_.abandon();
  loop_->shut_down();
}

WorkerCounters WorkerCore::counters() const {
  WorkerCounters counters = tables_->counters();
  counters.callers_refused = *local_info_.callers_refused;
  return counters;
}

void WorkerCore::check_alive(const char* operation) const {
  if (connection_manager_ == nullptr) {
    throw stopped_error(operation, Errc::closed);
  }
}

ConnectionManager& WorkerCore::connection_manager(const char* operation) {
  check_alive(operation);
  return *connection_manager_;
}

ucx::UcpWorker& WorkerCore::ucp_worker(const char* operation) {
  check_alive(operation);
  if (ucp_worker_ == nullptr) {
    try {
      ucp_worker_ = ucx::UcpWorker::open(*tables_, local_info_.settings->interfaces);
    } catch (const Error& error) {
      throw in_context(operation, error);
    }
  }
  return *ucp_worker_;
}

UcxKey WorkerCore::export_to_ucx(Region region) {
  exported_.reserve(exported_.size() + 1);
  UcxKey key = ucp_worker("export_to_ucx").expose(region.bytes());
  exported_.push_back(std::move(region));
  return key;
}

verbs::HwDevice& WorkerCore::card() const {
  check_alive("rdma_cm");
  if (!has_hw_device()) {
    throw make_error(Errc::unsupported, "rdma_cm needs the transport verbs: {}",
                     local_info_.settings->why_not(Transport::verbs));
  }
  return static_cast<verbs::HwDevice&>(*device_);
}

Task<HandshakeResult> WorkerCore::unless_stopped(Task<HandshakeResult> handshake) {
  check_alive("the handshake");
  auto first = co_await when_any(stopped_.wait("the handshake"), std::move(handshake));
  if (std::get<0>(first.values) || connection_manager_ == nullptr) {
    throw stopped_error("the handshake", Errc::closed);
  }
  co_return *std::move(std::get<1>(first.values));
}

void WorkerCore::on_arrival(HandshakeResult established) {
  connection_manager_->inject_faults(established.established_link);
  arrivals_.push(tables_->adopt(std::move(established.established_link), established.session));
  loop_->notify(arrived_);
}

Endpoint WorkerCore::adopt(HandshakeResult established) {
  const WorkerGuard locked(*loop_);
  connection_manager("connecting").inject_faults(established.established_link);
  return EndpointFactory::owning(
      tables_->adopt(std::move(established.established_link), established.session));
}

std::optional<Endpoint> WorkerCore::take_arrival() {
  const WorkerGuard locked(*loop_);
  Ref<Connection> oldest = arrivals_.pop();
  return oldest ? std::optional(EndpointFactory::owning(std::move(oldest))) : std::nullopt;
}

}  // namespace verbline::detail
