#include "worker/worker_core.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "transport/fault/faulty_link.hpp"
#include "worker/listener_impl.hpp"
#include "worker/soft_qp_links.hpp"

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
          .namespaces = NamespaceIds::here(),
          // The limit keeps arithmetic on these times from overflowing.
          .keep_alive = std::min<std::chrono::milliseconds>(options.keep_alive, 24h),
          .handshake_timeout = std::min<std::chrono::milliseconds>(options.handshake_timeout, 24h)};
}

std::shared_ptr<ib::RdmaDevice> make_rdma_device(const Settings& settings) {
  if (!settings.rdma_port()) {
    return nullptr;
  }
  return std::make_shared<ib::RdmaDevice>(*settings.rdma_port(), settings.rdma_provider().id);
}

}  // namespace

WorkerCore::WorkerCore(std::shared_ptr<const Settings> settings, const WorkerOptions& options)
    : options_(options),
      local_(make_local_info(std::move(settings), options)),
      port_settings_(PortSettings::from(options)),
      loop_(make_ref<Loop>(local_.settings->logger)),
      tables_(make_ref<WorkerTables>(*loop_, options.unmatched_budget, local_.keep_alive,
                                     local_.settings->regions)),
      rdma_device_(make_rdma_device(*local_.settings)),
      device_(has_hw_device() ? Ref<Device>(hw::make_hw_device(*loop_, rdma_device_))
                              : Ref<Device>(make_ref<SoftDevice>(*loop_))),
      spinner_(options.spin),
      lifecycle_(*loop_, *this, options.start_running ? WorkerState::running : WorkerState::idle) {
  options.start_running ? open() : close();
}

void WorkerCore::open() {
  // Each start takes a new id, so that descriptors from before a stop no longer work.
  local_.worker_id = random_value<std::uint64_t>() | 1U;
  for (const ProviderSlot& slot : settings().providers) {
    if (!settings().transports.contains(slot.id)) {
      continue;
    }
    if (auto iface = slot.provider->open_iface({.device = rdma_device_,
                                                .regions = local_.settings->regions,
                                                .keep_alive = local_.keep_alive})) {
      local_.ifaces[slot.id] = std::move(iface);
    }
  }
  connection_manager_ = std::make_unique<ConnectionManager>(
      *loop_, local_, options_, port_settings_, static_cast<ConnectionManager::Handler&>(*this));
  if (SoftDevice* device = soft_device()) {
    set_dc_connector(*device, connection_manager_.get());
  }
  while_running_.reset(this, [](WorkerCore* /*worker*/) {});
  tables_->reopen();
  device_->start();
}

void WorkerCore::close() noexcept {
  const WorkerGuard locked(*loop_);
  while_running_.reset();
  connection_manager_.reset();
  if (SoftDevice* device = soft_device()) {
    set_dc_connector(*device, nullptr);
  }
  while (ListenerImpl* listener = listeners_.first()) {
    listener->close("the worker was stopped or destroyed");
  }
  tables_->shut_down();
  extension_.reset();
  for (const auto& [transport, iface] : std::exchange(local_.ifaces, {})) {
    iface->close();
  }
  device_->stop();
  unaccepted_peers_.clear();
  peer_connected_.notify_all();
  stopped_.notify_all();
}

void WorkerCore::shut_down() noexcept {
  close();
  lifecycle_.abandon();
  loop_->shut_down();
}

WorkerCounters WorkerCore::counters() const {
  WorkerCounters counters = tables_->endpoints().counters();
  counters.callers_refused = *local_.callers_refused;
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

hw::HwDevice& WorkerCore::hw_device() const {
  check_alive("rdma_cm");
  if (!has_hw_device()) {
    const ProviderSlot& needed = settings().rdma_provider();
    throw make_error(Errc::unsupported, "rdma_cm needs the transport {}: {}", to_string(needed.id),
                     needed.unused_reason());
  }
  return static_cast<hw::HwDevice&>(*device_);
}

SoftDevice* WorkerCore::soft_device() const noexcept {
  return has_hw_device() ? nullptr : static_cast<SoftDevice*>(device_.get());
}

Task<HandshakeResult> WorkerCore::unless_stopped(Task<HandshakeResult> handshake) {
  check_alive("the handshake");
  auto first = co_await when_any(stopped_.wait("the handshake"), std::move(handshake));
  if (std::get<0>(first.values) || connection_manager_ == nullptr) {
    throw stopped_error("the handshake", Errc::closed);
  }
  co_return *std::move(std::get<1>(first.values));
}

AuthPolicy WorkerCore::policy_for(const Identity& identity) const {
  if (identity.credential != Credential::grant) {
    return policy_for_queue_pair(soft_device(), identity);
  }
  const std::optional<GrantCredentials> grant =
      tables_->grants().credentials_for(identity.object_id);
  if (!grant) {
    throw make_error(Errc::access_denied, "the grant is revoked");
  }
  return {.key = psk_of(grant->secret), .may_send = grant->allow_messages};
}

void WorkerCore::on_accepted(const Identity& identity, HandshakeResult result) {
  if (identity.credential != Credential::worker && identity.credential != Credential::grant) {
    attach_responder(*soft_device(), identity, std::move(result.link));
    return;
  }
  connection_manager_->keep_reading(*result.link.link);
  unaccepted_peers_.push(tables_->endpoints().add(std::move(result.link), result.session));
  loop_->notify(peer_connected_);
}

Endpoint WorkerCore::adopt(HandshakeResult result) {
  const WorkerGuard locked(*loop_);
  ConnectionManager& manager = connection_manager("connecting");
  manager.inject_faults(result.link);
  manager.keep_reading(*result.link.link);
  return EndpointFactory::owning(tables_->endpoints().add(std::move(result.link), result.session));
}

std::optional<Endpoint> WorkerCore::try_accept() {
  const WorkerGuard locked(*loop_);
  Ref<Connection> oldest = unaccepted_peers_.pop();
  return oldest ? std::optional(EndpointFactory::owning(std::move(oldest))) : std::nullopt;
}

}  // namespace verbline::detail
