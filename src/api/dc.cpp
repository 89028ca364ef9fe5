#include <bit>
#include <verbline/dc.hpp>

#include "api/qp_factory.hpp"
#include "worker/qp_connector.hpp"

namespace verbline {
namespace {

using detail::make_error;
using detail::Qp;
using detail::QpFactory;
using detail::WorkerGuard;

Descriptor checked_target(const Descriptor& descriptor) {
  if (descriptor.kind() != Descriptor::Kind::dc_target) {
    throw Error(Errc::invalid_argument, "DcAddress: the descriptor names no DC target");
  }
  return descriptor;
}

void check_power_of_two(const char* name, std::uint32_t value) {
  constexpr std::uint32_t stream_ids = 1U << 16U;
  if (!std::has_single_bit(value) || value > stream_ids) {
    throw make_error(Errc::invalid_argument, "{} is {}, and no power of two up to {}", name, value,
                     stream_ids);
  }
}

/// A software initiator connects to its targets on the progress thread, so this starts that thread
/// if the worker's options allow one.
void prepare_to_connect(detail::WorkerCore& worker, const char* operation) {
  detail::ConnectionManager& manager = worker.connection_manager(operation);
  if (!worker.has_hw_device()) {
    manager.served_address();
  }
}

Qp& initiator(const detail::Handle<Qp>& handle, const char* operation) {
  return held(handle.ref(), operation, "DC initiator");
}

}  // namespace

DcAddress::DcAddress(const Descriptor& target)
    : DcAddress(target, detail::data_of(target).dc_key) {}

DcAddress::DcAddress(const Descriptor& target, std::uint64_t key)
    : target_(checked_target(target)), key_(key) {}

std::uint32_t DcAddress::number() const noexcept { return detail::data_of(target_).queue_pair; }

DcTarget::DcTarget(ProtectionDomain& domain, const DcTargetOptions& options)
    : worker_(QpFactory::worker_of(domain)) {
  if (options.shared_receives == nullptr || options.completions == nullptr) {
    throw Error(Errc::invalid_argument, "a DC target needs shared_receives and completions");
  }
  if (options.max_connections == 0) {
    throw Error(Errc::invalid_argument, "max_connections must not be zero");
  }
  held(worker_, "DcTarget", "domain").check_alive("DcTarget");
  queue_ = QpFactory::make(
      "DcTarget", domain,
      {.receive_completions = options.completions,
       .shared_receives = options.shared_receives,
       .remote_access = options.remote_access},
      detail::DcRole{.key = options.key.value_or(detail::random_value<std::uint64_t>()),
                     .max_connections = options.max_connections,
                     .keeps_completions = true});
}

std::uint32_t DcTarget::number() const {
  return held(queue_.ref(), "number", "DC target").number();
}

Descriptor DcTarget::descriptor() {
  Qp& qp = held(queue_.ref(), "descriptor", "DC target");
  if (const std::string reason = error_reason_of(qp); !reason.empty()) {
    throw make_error(Errc::closed, "descriptor: the DC target has ended: {}", reason);
  }
  detail::DescriptorData data = detail::QpConnector(worker_, queue_.ref()).describe();
  data.kind = Descriptor::Kind::dc_target;
  data.psn = 0;
  data.dc_key = *qp.dc()->key;
  return detail::make_descriptor(std::move(data));
}

DcInitiator::DcInitiator(ProtectionDomain& domain, const DcInitiatorOptions& options)
    : worker_(QpFactory::worker_of(domain)) {
  if (options.streams) {
    check_power_of_two("streams.concurrent", options.streams->concurrent);
    check_power_of_two("streams.error_limit", options.streams->error_limit);
  }
  if (options.max_connections == 0) {
    throw Error(Errc::invalid_argument, "max_connections must not be zero");
  }
  prepare_to_connect(held(worker_, "DcInitiator", "domain"), "DcInitiator");
  queue_ = QpFactory::make(
      "DcInitiator", domain,
      {.send_completions = options.completions,
       .send_capacity = options.send_capacity,
       .receive_capacity = 0,
       .max_buffers = options.max_buffers,
       .max_inline = options.max_inline,
       .signal_all = options.signal_all,
       .offloads = true,
       .rnr_retries = options.rnr_retries,
       .rnr_delay = options.rnr_delay,
       .retry_timeout = options.retry_timeout},
      detail::DcRole{.streams = options.streams, .max_connections = options.max_connections});
}

std::uint32_t DcInitiator::number() const { return initiator(queue_, "number").number(); }

QueuePairState DcInitiator::state() const { return state_of(initiator(queue_, "state")); }

std::string DcInitiator::error_reason() const {
  return error_reason_of(initiator(queue_, "error_reason"));
}

void DcInitiator::post(std::span<const WorkRequest> requests) {
  post_to(initiator(queue_, "post"), requests);
}

void DcInitiator::reset_stream(std::uint16_t stream) {
  Qp& qp = initiator(queue_, "reset_stream");
  const WorkerGuard locked(qp.loop());
  qp.refresh();
  try {
    if (qp.state() == QueuePairState::error) {
      throw Error(Errc::invalid_argument, "the initiator itself is in error; reset it");
    }
    qp.reset_stream(stream);
  } catch (const Error& error) {
    throw qp.describe("reset_stream", error);
  }
}

void DcInitiator::reset() {
  Qp& qp = initiator(queue_, "reset");
  prepare_to_connect(*worker_, "reset");
  const WorkerGuard locked(qp.loop());
  qp.reset();
}

std::size_t DcInitiator::connections() const {
  const Qp& qp = initiator(queue_, "connections");
  const WorkerGuard locked(qp.loop());
  return qp.connection_count();
}

}  // namespace verbline
