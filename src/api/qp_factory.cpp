#include "api/qp_factory.hpp"

#include <algorithm>
#include <chrono>

namespace verbline::detail {
namespace {

void check_at_most(const char* name, std::uint64_t value, std::uint64_t maximum) {
  if (value > maximum) {
    throw make_error(Errc::invalid_argument, "{} is {}, and the most is {}", name, value, maximum);
  }
}

QueuePairOptions checked(QueuePairOptions options) {
  check_at_most("max_buffers", options.max_buffers, max_sge);
  check_at_most("max_inline", options.max_inline, max_inline_bytes);
  check_at_most("rnr_retries", options.rnr_retries, 7);
  if (options.max_buffers == 0 || options.rnr_delay.count() < 0 ||
      options.retry_timeout.count() <= 0) {
    throw make_error(Errc::invalid_argument,
                     "max_buffers and retry_timeout must be positive, and rnr_delay not negative");
  }
  if (options.shared_receives != nullptr && options.receive_completions == nullptr) {
    throw make_error(Errc::invalid_argument, "shared_receives needs receive_completions");
  }
  if (options.signature_pipelining && !options.offloads) {
    throw make_error(Errc::invalid_argument, "signature_pipelining needs offloads");
  }
  // The limit keeps arithmetic on these times from overflowing.
  constexpr std::chrono::hours year(24 * 365);
  options.rnr_delay = std::min<std::chrono::microseconds>(options.rnr_delay, year);
  options.retry_timeout = std::min<std::chrono::milliseconds>(options.retry_timeout, year);
  return options;
}

template <class T>
Ref<T> checked_for_device(const Ref<T>& queue, const char* option, const Device& device) {
  if (&held(queue, option, "queue").device() != &device) {
    throw make_error(Errc::invalid_argument, "{}: the queue is another worker's", option);
  }
  return queue;
}

}  // namespace

Handle<Qp> QpFactory::make(const char* operation, const ProtectionDomain& domain,
                           const QueuePairOptions& options, const std::optional<DcRole>& dc) {
  Domain& pd = held(domain.domain_.ref(), operation, "domain");
  const Device& device = pd.device();
  QpResources resources;
  resources.dc = dc;
  if (const CompletionQueue* queue = options.send_completions) {
    resources.send_completions =
        checked_for_device(queue->queue_.ref(), dc ? "completions" : "send_completions", device);
  }
  if (const CompletionQueue* queue = options.receive_completions) {
    resources.receive_completions =
        checked_for_device(queue->queue_.ref(), dc ? "completions" : "receive_completions", device);
  }
  if (const SharedReceiveQueue* queue = options.shared_receives) {
    resources.shared_receives = checked_for_device(queue->queue_.ref(), "shared_receives", device);
  }
  const WorkerGuard locked(device.loop());
  return Handle(pd.make_qp(checked(options), resources));
}

QueuePairState state_of(Qp& qp) {
  const WorkerGuard locked(qp.loop());
  qp.refresh();
  return qp.visible_state();
}

std::string error_reason_of(Qp& qp) {
  const WorkerGuard locked(qp.loop());
  qp.refresh();
  return qp.state() == QueuePairState::error ? qp.cause() : std::string();
}

}  // namespace verbline::detail
