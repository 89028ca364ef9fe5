#include "api/listener_state.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "backends/tcp/tcp_socket.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t most_waiting = 1024;

/// When callers have taken this long, `accept` turns to as many again.
constexpr std::chrono::milliseconds stall(100);

/// Listens on the first of the host's addresses that this machine has.
Fd listen_on(const Settings& settings, const SocketAddress& address) {
  const std::vector<IpAddress> candidates = addresses_to_listen_on(settings, address);
  for (std::size_t index = 0;; ++index) {
    try {
      return tcp::listen_tcp(candidates[index]);
    } catch (const Error& error) {
      if (index + 1 == candidates.size() || error.code() == std::errc::address_in_use) {
        throw;
      }
    }
  }
}

void check_same_worker(const WorkerCore& worker, const Pairing& queue_pair) {
  if (&worker != &queue_pair.worker()) {
    throw make_error(Errc::invalid_argument, "accept: the queue pair is another worker's");
  }
}

bool has_hung_up(const std::unique_ptr<Applicant>& applicant) noexcept {
  return applicant->parley().has_hung_up();
}

bool came_for_queue_pair(const Applicant& applicant) noexcept {
  return applicant.hello().credential == Credential::listener_for_queue_pair;
}

void check_purpose(Applicant& applicant, bool with_queue_pair) {
  if (came_for_queue_pair(applicant) != with_queue_pair) {
    applicant.refuse(Errc::rejected, with_queue_pair
                                         ? "the listener accepts a queue pair, not an endpoint"
                                         : "the listener accepts an endpoint, not a queue pair");
    throw make_error(Errc::invalid_argument, "accept: the peer came for {}",
                     with_queue_pair ? "an endpoint" : "a queue pair");
  }
}

Error accept_failure(const Applicant& applicant, const Error& cause) {
  return in_context("accept of " + to_string(applicant.remote_address()), cause);
}

template <class T>
T take_oldest(std::deque<T>& queue) noexcept {
  T oldest = std::move(queue.front());
  queue.pop_front();
  return oldest;
}

class OwnApplication final : public Application {
 public:
  OwnApplication(Ref<WorkerCore> worker, std::unique_ptr<Applicant> applicant) noexcept
      : worker_(std::move(worker)), applicant_(std::move(applicant)) {}

  [[nodiscard]] SocketAddress remote_address() const override {
    return applicant_->remote_address().socket_address();
  }
  [[nodiscard]] bool is_for_queue_pair() const noexcept override {
    return came_for_queue_pair(*applicant_);
  }
  void explain(std::string_view reason) override {
    applicant_->refuse(Errc::rejected, fmt::format("rejected: {}", reason));
  }

  Task<Endpoint> admit() override {
    worker_->check_alive("accept");
    check_purpose(*applicant_, false);
    Task<Agreement> handshake = shake_hands({});
    Agreement agreement = co_await std::move(handshake);
    co_return worker_->adopt(std::move(agreement));
  }

  Task<> admit(Pairing queue_pair) override {
    worker_->check_alive("accept");
    check_purpose(*applicant_, true);
    check_same_worker(*worker_, queue_pair);
    Task<Agreement> handshake = shake_hands(queue_pair.offer());
    const Agreement agreement = co_await std::move(handshake);
    queue_pair.take_up(agreement.offer, applicant_->hello().caller.transports);
  }

 private:
  Task<Agreement> shake_hands(std::vector<std::byte> offer) {
    Task<Agreement> handshake = applicant_->admit(std::move(offer));
    Result<Agreement> agreement = co_await as_result(worker_->unless_stopped(std::move(handshake)));
    if (!agreement) {
      throw accept_failure(*applicant_, agreement.error());
    }
    co_return std::move(agreement).value();
  }

  Ref<WorkerCore> worker_;
  std::unique_ptr<Applicant> applicant_;
};

}  // namespace

ListenerState::ListenerState(WorkerCore& worker, const SocketAddress& address, std::string_view key)
    : Listening(worker),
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
}

Task<> ListenerState::enqueue(std::unique_ptr<Applicant> applicant) {
  if (waiting_.size() == most_waiting) {
    std::erase_if(waiting_, has_hung_up);
  }
  if (waiting_.size() == most_waiting) {
    applicant->refuse(Errc::rejected, "too many connections are waiting for the listener");
  } else {
    waiting_.push_back(std::move(applicant));
    changed_.notify_all();
  }
  co_return;
}

std::unique_ptr<Application> ListenerState::take_application() {
  if (waiting_.empty()) {
    return nullptr;
  }
  return std::make_unique<OwnApplication>(worker_, take_oldest(waiting_));
}

Task<> ListenerState::accept(Pairing queue_pair) {
  check_same_worker(*worker_, queue_pair);
  while (true) {
    check_open("accept");
    static_cast<void>(queue_pair.offer());  // Its own faults are not the peer's.
    std::erase_if(invited_, has_hung_up);
    if (invited_.empty()) {
      co_await advance(&ListenerState::invite_oldest);
      continue;
    }
    OwnApplication application(worker_, take_oldest(invited_));
    Task<> admission = application.admit(queue_pair);
    const Result<void> admitted = co_await as_result(std::move(admission));
    if (admitted) {
      co_return;
    }
    worker_->loop().log().write(LogLevel::info, "{}", admitted.error().what());
  }
}

Task<Endpoint> ListenerState::accept() {
  check_open("accept");
  while (admitted_.empty()) {
    co_await advance(&ListenerState::admit_oldest);
    check_open("accept");
  }
  co_return take_oldest(admitted_);
}

Task<> ListenerState::advance(Admission admission) {
  const Clock::time_point stalled_at = last_admission_began_ + stall;
  if (waiting_.empty()) {
    co_await changed_.wait("accept");
  } else if (Clock::now() < stalled_at) {
    co_await when_any(changed_.wait("accept"), sleep_until(stalled_at));
  } else if (admissions_) {
    // Apart from this task, so that cancelling it loses no peer.
    for (std::size_t count = std::max<std::size_t>(admissions_->size(), 1);
         count != 0 && !waiting_.empty(); --count) {
      admissions_->spawn(attempt(admission));
    }
  }
}

Task<> ListenerState::attempt(Admission admission) {
  last_admission_began_ = Clock::now();
  Task<> handshake = (this->*admission)();
  const Result<void> outcome = co_await as_result(std::move(handshake));
  if (!outcome) {
    worker_->loop().log().write(LogLevel::info, "{}", outcome.error().what());
  }
  last_admission_began_ = {};
  changed_.notify_all();
}

Task<> ListenerState::admit_oldest() {
  OwnApplication application(worker_, take_oldest(waiting_));
  Endpoint endpoint = co_await application.admit();
  admitted_.push_back(std::move(endpoint));
}

Task<> ListenerState::invite_oldest() {
  std::unique_ptr<Applicant> applicant = take_oldest(waiting_);
  check_purpose(*applicant, true);
  const Result<void> invited = co_await as_result(applicant->invite());
  if (!invited) {
    throw accept_failure(*applicant, invited.error());
  }
  invited_.push_back(std::move(applicant));
}

void ListenerState::on_closed() noexcept {
  door_.reset();
  admissions_.reset();
  waiting_.clear();
  admitted_.clear();
  invited_.clear();
  // Closing alone would not free the port while a forked child holds the socket too.
  if (!origin_.forked()) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
  socket_ = Fd();
}

}  // namespace verbline::detail
