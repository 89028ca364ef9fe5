#include <utility>
#include <verbline/listener.hpp>

#include "api/held.hpp"
#include "api/listener_state.hpp"

namespace verbline {

using detail::ListenerState;
using detail::unanswered;

ConnectionRequest::ConnectionRequest(std::unique_ptr<detail::Application> application) noexcept
    : application_(std::move(application)) {}
ConnectionRequest::ConnectionRequest(ConnectionRequest&& other) noexcept = default;
ConnectionRequest& ConnectionRequest::operator=(ConnectionRequest&& other) noexcept = default;
ConnectionRequest::~ConnectionRequest() = default;

SocketAddress ConnectionRequest::remote_address() const {
  return unanswered(application_, "remote_address").applicant->remote_address().socket_address();
}

Task<Endpoint> ConnectionRequest::accept() { return detail::admit(std::move(application_)); }

bool ConnectionRequest::is_for_queue_pair() const {
  return unanswered(application_, "is_for_queue_pair").is_for_queue_pair();
}

Task<> ConnectionRequest::accept(QueuePair& queue_pair) {
  detail::Pairing pairing = detail::Pairing::of(queue_pair);
  return detail::admit(std::move(application_), std::move(pairing));
}

void ConnectionRequest::reject(std::string_view reason) {
  detail::Applicant& applicant = *unanswered(application_, "reject").applicant;
  if (!reason.empty()) {
    applicant.refuse(Errc::rejected, fmt::format("rejected: {}", reason));
  }
  application_.reset();
}

Listener::Listener(detail::Ref<ListenerState> state) noexcept : state_(std::move(state)) {}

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
  return ListenerState::next_request(detail::Ref(held(state_, "next_request", "listener")));
}

Task<Endpoint> Listener::accept() {
  return ListenerState::accept(detail::Ref(held(state_, "accept", "listener")));
}

Task<> Listener::accept(QueuePair& queue_pair) {
  return ListenerState::accept(detail::Ref(held(state_, "accept", "listener")),
                               detail::Pairing::of(queue_pair));
}

}  // namespace verbline
