#include <utility>
#include <verbline/listener.hpp>

#include "api/held.hpp"
#include "api/listening.hpp"

namespace verbline {

using detail::Application;
using detail::Listening;
using detail::unanswered;

namespace {

// These keep what their tasks refer to.

Task<Endpoint> admit(std::unique_ptr<Application> application) {
  Task<Endpoint> admission = unanswered(application, "accept").admit();
  co_return co_await std::move(admission);
}

Task<> admit(std::unique_ptr<Application> application, detail::Pairing queue_pair) {
  Task<> admission = unanswered(application, "accept").admit(std::move(queue_pair));
  co_await std::move(admission);
}

template <class T>
Task<T> holding([[maybe_unused]] detail::Ref<Listening> listener, Task<T> task) {
  co_return co_await std::move(task);
}

}  // namespace

ConnectionRequest::ConnectionRequest(std::unique_ptr<detail::Application> application) noexcept
    : application_(std::move(application)) {}
ConnectionRequest::ConnectionRequest(ConnectionRequest&& other) noexcept = default;
ConnectionRequest& ConnectionRequest::operator=(ConnectionRequest&& other) noexcept = default;
ConnectionRequest::~ConnectionRequest() = default;

SocketAddress ConnectionRequest::remote_address() const {
  return unanswered(application_, "remote_address").remote_address();
}

Task<Endpoint> ConnectionRequest::accept() { return admit(std::move(application_)); }

bool ConnectionRequest::is_for_queue_pair() const {
  return unanswered(application_, "is_for_queue_pair").is_for_queue_pair();
}

Task<> ConnectionRequest::accept(QueuePair& queue_pair) {
  detail::Pairing pairing = detail::Pairing::of(queue_pair);
  return admit(std::move(application_), std::move(pairing));
}

void ConnectionRequest::reject(std::string_view reason) {
  Application& application = unanswered(application_, "reject");
  if (!reason.empty()) {
    application.explain(reason);
  }
  application_.reset();
}

Listener::Listener(detail::Ref<Listening> state) noexcept : state_(std::move(state)) {}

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
  return holding(state_, held(state_, "next_request", "listener").next_request());
}

Task<Endpoint> Listener::accept() {
  return holding(state_, held(state_, "accept", "listener").accept());
}

Task<> Listener::accept(QueuePair& queue_pair) {
  return holding(state_,
                 held(state_, "accept", "listener").accept(detail::Pairing::of(queue_pair)));
}

}  // namespace verbline
