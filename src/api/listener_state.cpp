#include "api/listener_state.hpp"

#include <sys/socket.h>

#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "api/resolver.hpp"
#include "backends/tcp/tcp_socket.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t most_waiting = 1024;

/// `accept` turns to the next caller when one has taken this long.
constexpr std::chrono::milliseconds stall(100);

/// Listens on the first of the host's addresses that this machine has.
Fd listen_on(const Settings& settings, const SocketAddress& address) {
  const std::vector<IpAddress> candidates = resolve_now(address);
  for (std::size_t index = 0;; ++index) {
    const IpAddress& each = candidates[index];
    try {
      if (!each.is_wildcard() && !settings.allows_local(each)) {
        throw make_error(Errc::invalid_argument,
                         "listen on {}: that is on none of the interfaces that the settings allow",
                         to_string(each));
      }
      return tcp::listen_tcp(each);
    } catch (const Error& error) {
      if (index + 1 == candidates.size() || error.code() == std::errc::address_in_use) {
        throw;
      }
    }
  }
}

void check_acceptable(Application* application, bool with_queue_pair) {
  if (application == nullptr) {
    throw make_error(Errc::invalid_argument, "accept: the request has been answered already");
  }
  application->worker->check_alive("accept");
  if (application->is_for_queue_pair() != with_queue_pair) {
    application->applicant->refuse(
        Errc::rejected, with_queue_pair ? "the listener accepts a queue pair, not an endpoint"
                                        : "the listener accepts an endpoint, not a queue pair");
    throw make_error(Errc::invalid_argument, "accept: the peer came for {}",
                     with_queue_pair ? "an endpoint" : "a queue pair");
  }
}

Task<Agreement> shake_hands(Application& application, std::vector<std::byte> offer) {
  Applicant& applicant = *application.applicant;
  Task<Agreement> handshake = applicant.admit(std::move(offer));
  Result<Agreement> agreement =
      co_await as_result(application.worker->unless_stopped(std::move(handshake)));
  if (!agreement) {
    throw in_context("accept of " + to_string(applicant.remote_address()), agreement.error());
  }
  co_return std::move(agreement).value();
}

void check_same_worker(const WorkerCore& worker, const Pairing& queue_pair) {
  if (&worker != &queue_pair.worker()) {
    throw make_error(Errc::invalid_argument, "accept: the queue pair is another worker's");
  }
}

}  // namespace

Task<Endpoint> admit(std::unique_ptr<Application> application) {
  check_acceptable(application.get(), false);
  Task<Agreement> handshake = shake_hands(*application, {});
  Agreement agreement = co_await std::move(handshake);
  co_return application->worker->adopt(std::move(agreement));
}

Task<> admit(std::unique_ptr<Application> application, Pairing queue_pair) {
  check_acceptable(application.get(), true);
  check_same_worker(*application->worker, queue_pair);
  Task<Agreement> handshake = shake_hands(*application, queue_pair.offer());
  const Agreement agreement = co_await std::move(handshake);
  queue_pair.take_up(agreement.offer, application->applicant->hello().caller.transports);
}

ListenerState::ListenerState(WorkerCore& worker, const SocketAddress& address, std::string_view key)
    : worker_(worker),
      socket_(listen_on(*worker.party().settings, address)),
      address_(tcp::local_address(socket_)),
      admissions_(std::in_place, worker.loop()) {
  const auto terms_for = [digest = sha256(bytes_of(key))](const Hello& hello) {
    if (!is_for_listener(hello.credential)) {
      throw make_error(Errc::unreachable, "the worker is gone, and a listener has its port");
    }
    return Terms{.key = digest};
  };
  door_
      .emplace(worker.loop(), worker.party(), terms_for,
               [this](std::unique_ptr<Applicant> caller) { return enqueue(std::move(caller)); })
      .serve(socket_, Transport::tcp);
  worker.listeners().push_back(*this);
}

Task<> ListenerState::enqueue(std::unique_ptr<Applicant> applicant) {
  if (waiting_.size() == most_waiting) {
    std::erase_if(waiting_, [](const auto& each) { return each->parley().has_hung_up(); });
  }
  if (waiting_.size() == most_waiting) {
    applicant->refuse(Errc::rejected, "too many connections are waiting for the listener");
  } else {
    waiting_.push_back(std::move(applicant));
    changed_.notify_all();
  }
  co_return;
}

std::unique_ptr<Application> ListenerState::take_oldest() {
  auto application = std::make_unique<Application>();
  application->worker = worker_;
  application->applicant = std::move(waiting_.front());
  waiting_.pop_front();
  return application;
}

Task<ConnectionRequest> ListenerState::next_request(Ref<ListenerState> self) {
  self->check_open("next_request");
  while (self->waiting_.empty()) {
    co_await self->changed_.wait("next_request");
    self->check_open("next_request");
  }
  co_return ConnectionRequest(self->take_oldest());
}

Task<> ListenerState::accept(Ref<ListenerState> self, Pairing queue_pair) {
  check_same_worker(*self->worker_, queue_pair);
  while (true) {
    self->check_open("accept");
    static_cast<void>(queue_pair.offer());  // Its own faults are not the peer's.
    if (self->waiting_.empty()) {
      co_await self->changed_.wait("accept");
      continue;
    }
    Task<> admission = admit(self->take_oldest(), queue_pair);
    const Result<void> admitted = co_await as_result(std::move(admission));
    if (admitted) {
      co_return;
    }
    self->worker_->loop().log().write(LogLevel::info, "{}", admitted.error().what());
  }
}

Task<Endpoint> ListenerState::accept(Ref<ListenerState> self) {
  self->check_open("accept");
  while (self->admitted_.empty()) {
    const Clock::time_point stalled_at = self->last_admission_began_ + stall;
    if (self->waiting_.empty()) {
      co_await self->changed_.wait("accept");
    } else if (Clock::now() < stalled_at) {
      co_await when_any(self->changed_.wait("accept"), sleep_until(stalled_at));
    } else if (self->admissions_) {
      // Apart from this task, so that cancelling it loses no peer.
      self->admissions_->spawn(self->admit_oldest());
    }
    self->check_open("accept");
  }
  Endpoint oldest = std::move(self->admitted_.front());
  self->admitted_.pop_front();
  co_return oldest;
}

Task<> ListenerState::admit_oldest() {
  last_admission_began_ = Clock::now();
  Result<Endpoint> endpoint = co_await as_result(admit(take_oldest()));
  if (endpoint) {
    admitted_.push_back(std::move(endpoint).value());
  } else {
    worker_->loop().log().write(LogLevel::info, "{}", endpoint.error().what());
  }
  last_admission_began_ = {};
  changed_.notify_all();
}

void ListenerState::check_open(const char* operation) const {
  if (closed_because_ != nullptr) {
    throw make_error(Errc::closed, "{}: {}", operation, closed_because_);
  }
}

void ListenerState::close(const char* why) noexcept {
  if (closed_because_ != nullptr) {
    return;
  }
  closed_because_ = why;
  unlink();
  door_.reset();
  admissions_.reset();
  waiting_.clear();
  admitted_.clear();
  // Closing alone would not free the port while a forked child holds the socket too.
  if (!origin_.forked()) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
  socket_ = Fd();
  changed_.notify_all();
}

}  // namespace verbline::detail
