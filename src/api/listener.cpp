#include <utility>
#include <verbline/listener.hpp>

#include "util/held.hpp"
#include "worker/listener_impl.hpp"

namespace verbline {

using detail::ConnRequestImpl;
using detail::ListenerImpl;
using detail::Ref;
using detail::unanswered;
using detail::WorkerCore;

namespace {

// Each of these coroutines owns the request or listener that its inner task refers to.
// Without a `worker`, the listener's worker accepts.

Task<Endpoint> accept_request(std::unique_ptr<ConnRequestImpl> request, Ref<WorkerCore> worker,
                              std::vector<std::byte> private_data) {
  ConnRequestImpl& self = unanswered(request, "accept");
  Task<Endpoint> task =
      self.accept(worker ? worker : self.listening_worker(), std::move(private_data));
  co_return co_await std::move(task);
}

Task<> accept_request(std::unique_ptr<ConnRequestImpl> request, Ref<WorkerCore> worker,
                      detail::QpConnector queue_pair, std::vector<std::byte> private_data) {
  ConnRequestImpl& self = unanswered(request, "accept");
  Task<> task = self.accept(worker ? worker : self.listening_worker(), std::move(queue_pair),
                            std::move(private_data));
  co_await std::move(task);
}

template <class T>
Task<T> keep_alive_during([[maybe_unused]] detail::Ref<ListenerImpl> listener, Task<T> task) {
  co_return co_await std::move(task);
}

}  // namespace

ConnectionRequest::ConnectionRequest(std::unique_ptr<detail::ConnRequestImpl> request) noexcept
    : request_(std::move(request)) {}
ConnectionRequest::ConnectionRequest(ConnectionRequest&& other) noexcept = default;
ConnectionRequest& ConnectionRequest::operator=(ConnectionRequest&& other) noexcept = default;
ConnectionRequest::~ConnectionRequest() = default;

SocketAddress ConnectionRequest::remote_address() const {
  return unanswered(request_, "remote_address").remote_address();
}

Bytes ConnectionRequest::private_data() const {
  return unanswered(request_, "private_data").private_data();
}

Task<Endpoint> ConnectionRequest::accept(Bytes private_data) {
  std::vector<std::byte> copy = detail::checked_private_data("accept", private_data);
  return accept_request(std::move(request_), {}, std::move(copy));
}

bool ConnectionRequest::is_for_queue_pair() const {
  return unanswered(request_, "is_for_queue_pair").is_for_queue_pair();
}

Task<> ConnectionRequest::accept(QueuePair& queue_pair, Bytes private_data) {
  detail::QpConnector connector = detail::QpConnector::of(queue_pair);
  std::vector<std::byte> copy = detail::checked_private_data("accept", private_data);
  return accept_request(std::move(request_), {}, std::move(connector), std::move(copy));
}

Task<Endpoint> Worker::accept(ConnectionRequest request, Bytes private_data) {
  return accept_request(std::move(request.request_), Ref(core()),
                        detail::checked_private_data("accept", private_data));
}

Task<> Worker::accept(ConnectionRequest request, QueuePair& queue_pair, Bytes private_data) {
  return accept_request(std::move(request.request_), Ref(core()),
                        detail::QpConnector::of(queue_pair),
                        detail::checked_private_data("accept", private_data));
}

void ConnectionRequest::reject(std::string_view reason) {
  ConnRequestImpl& request = unanswered(request_, "reject");
  if (!reason.empty()) {
    request.set_reject_reason(reason);
  }
  request_.reset();
}

Listener::Listener(detail::Ref<ListenerImpl> state) noexcept : state_(std::move(state)) {}

Listener& Listener::operator=(Listener&& other) noexcept {
  Listener old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

Listener::~Listener() {
  if (state_) {
    state_->close("the listener was destroyed");
  }
}

SocketAddress Listener::address() const { return held(state_, "address", "listener").address(); }

Task<ConnectionRequest> Listener::next_request() {
  return keep_alive_during(state_, held(state_, "next_request", "listener").next_request());
}

Task<Endpoint> Listener::accept() {
  return keep_alive_during(state_, held(state_, "accept", "listener").accept());
}

Task<> Listener::accept(QueuePair& queue_pair) {
  return keep_alive_during(
      state_, held(state_, "accept", "listener").accept(detail::QpConnector::of(queue_pair)));
}

}  // namespace verbline
