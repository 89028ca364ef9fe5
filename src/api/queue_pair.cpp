#include <verbline/queue_pair.hpp>

#include "api/qp_factory.hpp"
#include "api/refuse_ucx.hpp"
#include "connect/connector.hpp"
#include "worker/qp_connector.hpp"

namespace verbline {
namespace {

using detail::make_error;
using detail::Qp;
using detail::QpConnector;
using detail::WorkerGuard;

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& domain, std::size_t capacity) {
  detail::Domain& pd = held(domain.domain_.ref(), "SharedReceiveQueue", "domain");
  if (capacity == 0) {
    throw make_error(Errc::invalid_argument, "a shared receive queue's capacity must not be zero");
  }
  const WorkerGuard locked(pd.device().loop());
  queue_ = detail::Handle(pd.make_srq(capacity));
}

std::uint32_t SharedReceiveQueue::number() const {
  return held(queue_.ref(), "number", "shared receive queue").number();
}

void SharedReceiveQueue::post(std::span<const ReceiveWorkRequest> requests) {
  detail::RecvQueue& srq = held(queue_.ref(), "post", "shared receive queue");
  const WorkerGuard locked(srq.device().loop());
  try {
    srq.post(requests);
  } catch (const Error& error) {
    throw detail::in_context("post on a shared receive queue", error);
  }
  srq.device().loop().flush_outside_tasks();
}

void SharedReceiveQueue::set_limit(std::size_t count) {
  detail::RecvQueue& srq = held(queue_.ref(), "set_limit", "shared receive queue");
  const WorkerGuard locked(srq.device().loop());
  srq.set_limit(count);
}

QueuePair::QueuePair(ProtectionDomain& domain, const QueuePairOptions& options)
    : queue_pair_(detail::QpFactory::make("QueuePair", domain, options)),
      worker_(detail::QpFactory::worker_of(domain)) {}

std::uint32_t QueuePair::number() const {
  return held(queue_pair_.ref(), "number", "queue pair").number();
}

QueuePairState QueuePair::state() const {
  return state_of(held(queue_pair_.ref(), "state", "queue pair"));
}

std::string QueuePair::error_reason() const {
  return error_reason_of(held(queue_pair_.ref(), "error_reason", "queue pair"));
}

std::optional<Transport> QueuePair::transport() const {
  const Qp& qp = held(queue_pair_.ref(), "transport", "queue pair");
  const WorkerGuard locked(qp.loop());
  return qp.transport();
}

bool QueuePair::is_encrypted() const {
  const Qp& qp = held(queue_pair_.ref(), "is_encrypted", "queue pair");
  const WorkerGuard locked(qp.loop());
  return qp.is_encrypted();
}

std::vector<std::byte> QueuePair::private_data() const {
  const Qp& qp = held(queue_pair_.ref(), "private_data", "queue pair");
  const WorkerGuard locked(qp.loop());
  return qp.private_data();
}

Descriptor QueuePair::descriptor() {
  return detail::make_descriptor(QpConnector::of(*this).describe());
}

QueuePairParameters QueuePair::parameters() { return QpConnector::of(*this).parameters(); }

void QueuePair::connect(const Descriptor& peer) { QpConnector::of(*this).connect(peer, {}); }

void QueuePair::connect(const QueuePairParameters& peer) { QpConnector::of(*this).connect(peer); }

Task<> QueuePair::connect(const SocketAddress& listener, const ConnectOptions& options) {
  detail::refuse_ucx("connect", listener);
  return QpConnector::connect_through(QpConnector::of(*this), listener, std::string(options.key),
                                      detail::client_params_of(options));
}

Task<> QueuePair::connect(std::string_view listener, const ConnectOptions& options) {
  return connect(SocketAddress::parse(listener), options);
}

void QueuePair::set_error() {
  Qp& qp = held(queue_pair_.ref(), "set_error", "queue pair");
  const WorkerGuard locked(qp.loop());
  qp.enter_error("the program put it into error");
}

void QueuePair::reset() {
  Qp& qp = held(queue_pair_.ref(), "reset", "queue pair");
  const WorkerGuard locked(qp.loop());
  qp.reset();
}

std::size_t QueuePair::cancel_posted(std::uint64_t id) {
  Qp& qp = held(queue_pair_.ref(), "cancel_posted", "queue pair");
  const WorkerGuard locked(qp.loop());
  return qp.cancel_posted(id);
}

void QueuePair::resume() {
  Qp& qp = held(queue_pair_.ref(), "resume", "queue pair");
  const WorkerGuard locked(qp.loop());
  qp.resume();
  qp.loop().flush_outside_tasks();
}

void QueuePair::post(std::span<const WorkRequest> requests) {
  post_to(held(queue_pair_.ref(), "post", "queue pair"), requests);
}

void QueuePair::post(std::span<const ReceiveWorkRequest> requests) {
  post_to(held(queue_pair_.ref(), "post", "queue pair"), requests);
}

}  // namespace verbline
