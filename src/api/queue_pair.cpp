#include <algorithm>
#include <chrono>
#include <verbline/queue_pair.hpp>

#include "api/held.hpp"
#include "api/pairing.hpp"

namespace verbline {
namespace {

using detail::Entry;
using detail::make_error;
using detail::Pairing;
using detail::Queue;
using detail::Ref;

void check_at_most(const char* name, std::uint64_t value, std::uint64_t most) {
  if (value > most) {
    throw make_error(Errc::invalid_argument, "{} is {}, and the most is {}", name, value, most);
  }
}

QueuePairOptions checked(QueuePairOptions options) {
  check_at_most("max_buffers", options.max_buffers, detail::most_buffers);
  check_at_most("max_inline", options.max_inline, detail::most_inline_bytes);
  check_at_most("rnr_retries", options.rnr_retries, 7);
  if (options.max_buffers == 0 || options.rnr_delay.count() < 0 ||
      options.retry_timeout.count() <= 0) {
    throw make_error(Errc::invalid_argument,
                     "max_buffers and retry_timeout must be positive, and rnr_delay not negative");
  }
  if (options.shared_receives != nullptr && options.receive_completions == nullptr) {
    throw make_error(Errc::invalid_argument, "shared_receives needs receive_completions");
  }
  // No arithmetic on them may overflow.
  constexpr std::chrono::hours year(24 * 365);
  options.rnr_delay = std::min<std::chrono::microseconds>(options.rnr_delay, year);
  options.retry_timeout = std::min<std::chrono::milliseconds>(options.retry_timeout, year);
  return options;
}

template <class T>
Ref<T> of_device(const Ref<T>& queue, const char* option, const detail::Device& device) {
  if (&held(queue, option, "queue").device() != &device) {
    throw make_error(Errc::invalid_argument, "{}: the queue is another worker's", option);
  }
  return queue;
}

template <class Request>
void post_to(const Ref<Queue>& handle, std::span<const Request> requests) {
  Queue& queue = held(handle, "post", "queue pair");
  const Entry entry(queue.loop());
  try {
    queue.post(requests);
  } catch (const Error& error) {
    throw queue.describe("post", error);
  }
  queue.loop().flush_outside_tasks();
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& domain, std::size_t capacity) {
  detail::Domain& own = held(domain.domain_.share(), "SharedReceiveQueue", "domain");
  if (capacity == 0) {
    throw make_error(Errc::invalid_argument, "a shared receive queue's capacity must not be zero");
  }
  const Entry entry(own.device().loop());
  queue_ = detail::Handle(own.make_shared_receives(capacity));
}

std::uint32_t SharedReceiveQueue::number() const {
  return held(queue_.share(), "number", "shared receive queue").number();
}

void SharedReceiveQueue::post(std::span<const ReceiveWorkRequest> requests) {
  detail::Receives& queue = held(queue_.share(), "post", "shared receive queue");
  const Entry entry(queue.device().loop());
  try {
    queue.post(requests);
  } catch (const Error& error) {
    throw detail::in_context("post on a shared receive queue", error);
  }
  queue.device().loop().flush_outside_tasks();
}

void SharedReceiveQueue::set_limit(std::size_t count) {
  detail::Receives& queue = held(queue_.share(), "set_limit", "shared receive queue");
  const Entry entry(queue.device().loop());
  queue.set_limit(count);
}

QueuePair::QueuePair(ProtectionDomain& domain, const QueuePairOptions& options)
    : worker_(domain.worker_) {
  detail::Domain& own = held(domain.domain_.share(), "QueuePair", "domain");
  const detail::Device& device = own.device();
  detail::Attachments queues;
  if (const CompletionQueue* queue = options.send_completions) {
    queues.send_completions = of_device(queue->queue_.share(), "send_completions", device);
  }
  if (const CompletionQueue* queue = options.receive_completions) {
    queues.receive_completions = of_device(queue->queue_.share(), "receive_completions", device);
  }
  if (const SharedReceiveQueue* queue = options.shared_receives) {
    queues.shared_receives = of_device(queue->queue_.share(), "shared_receives", device);
  }
  const Entry entry(device.loop());
  queue_pair_ = detail::Handle(own.make_queue(checked(options), queues));
}

std::uint32_t QueuePair::number() const {
  return held(queue_pair_.share(), "number", "queue pair").number();
}

QueuePairState QueuePair::state() const {
  Queue& queue = held(queue_pair_.share(), "state", "queue pair");
  const Entry entry(queue.loop());
  queue.refresh();
  return queue.state();
}

std::string QueuePair::error_reason() const {
  Queue& queue = held(queue_pair_.share(), "error_reason", "queue pair");
  const Entry entry(queue.loop());
  queue.refresh();
  return queue.state() == QueuePairState::error ? queue.cause() : std::string();
}

std::optional<Transport> QueuePair::transport() const {
  const Queue& queue = held(queue_pair_.share(), "transport", "queue pair");
  const Entry entry(queue.loop());
  return queue.transport();
}

Descriptor QueuePair::descriptor() { return Descriptor(Pairing::of(*this).describe()); }

QueuePairParameters QueuePair::parameters() { return Pairing::of(*this).parameters(); }

void QueuePair::connect(const Descriptor& peer) { Pairing::of(*this).connect(peer, {}); }

void QueuePair::connect(const QueuePairParameters& peer) { Pairing::of(*this).connect(peer); }

Task<> QueuePair::connect(const SocketAddress& listener, const ConnectOptions& options) {
  return Pairing::call_listener(Pairing::of(*this), listener, detail::sha256(bytes_of(options.key)),
                                options.transports);
}

Task<> QueuePair::connect(std::string_view listener, const ConnectOptions& options) {
  return connect(SocketAddress::parse(listener), options);
}

void QueuePair::set_error() {
  Queue& queue = held(queue_pair_.share(), "set_error", "queue pair");
  const Entry entry(queue.loop());
  queue.enter_error("the program put it into error");
}

void QueuePair::reset() {
  Queue& queue = held(queue_pair_.share(), "reset", "queue pair");
  const Entry entry(queue.loop());
  queue.reset();
}

void QueuePair::post(std::span<const WorkRequest> requests) {
  post_to(queue_pair_.share(), requests);
}

void QueuePair::post(std::span<const ReceiveWorkRequest> requests) {
  post_to(queue_pair_.share(), requests);
}

}  // namespace verbline
