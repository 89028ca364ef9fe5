#include "worker/native_listener.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "net/tcp_socket.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t max_waiting = 1024;

/// When callers have taken this long, `accept` turns to as many again.
constexpr std::chrono::milliseconds stall(100);

/// Listens on the first of the host's addresses that this machine has.
Fd listen_on(const Settings& settings, const SocketAddress& address) {
  const std::vector<IpAddress> candidates = addresses_to_listen_on(settings, address);
  for (std::size_t index = 0;; ++index) {
    try {
      return listen_tcp(candidates[index]);
    } catch (const Error& error) {
      if (index + 1 == candidates.size() || error.code() == std::errc::address_in_use) {
        throw;
      }
    }
  }
}

void check_same_worker(const WorkerCore& worker, const QpConnector& queue_pair) {
  if (&worker != &queue_pair.worker()) {
    throw make_error(Errc::invalid_argument, "accept: the queue pair is another worker's");
  }
}

bool has_hung_up(const std::unique_ptr<ServerHandshake>& server) noexcept {
  return server->handshake_socket().has_hung_up();
}

bool came_for_queue_pair(const ServerHandshake& server) noexcept {
  return server.hello().credential == Credential::listener_for_queue_pair;
}

void check_purpose(ServerHandshake& server, bool with_queue_pair) {
  if (came_for_queue_pair(server) != with_queue_pair) {
    server.refuse(Errc::rejected, with_queue_pair
                                      ? "the listener accepts a queue pair, not an endpoint"
                                      : "the listener accepts an endpoint, not a queue pair");
    throw make_error(Errc::invalid_argument, "accept: the peer came for {}",
                     with_queue_pair ? "an endpoint" : "a queue pair");
  }
}

Error accept_failure(const ServerHandshake& server, const Error& cause) {
  return in_context("accept of " + to_string(server.remote_address()), cause);
}

template <class T>
T take_oldest(std::deque<T>& queue) noexcept {
  T oldest = std::move(queue.front());
  queue.pop_front();
  return oldest;
}

class NativeConnRequest final : public ConnRequestImpl {
 public:
  NativeConnRequest(Ref<WorkerCore> worker, std::unique_ptr<ServerHandshake> server) noexcept
      : worker_(std::move(worker)), server_(std::move(server)) {}

  [[nodiscard]] SocketAddress remote_address() const override {
    return server_->remote_address().socket_address();
  }
  [[nodiscard]] bool is_for_queue_pair() const noexcept override {
    return came_for_queue_pair(*server_);
  }
  void explain(std::string_view reason) override {
    server_->refuse(Errc::rejected, fmt::format("rejected: {}", reason));
  }

  Task<Endpoint> admit() override {
    worker_->check_alive("accept");
    check_purpose(*server_, false);
    Task<HandshakeResult> handshake = shake_hands({});
    HandshakeResult established = co_await std::move(handshake);
    co_return worker_->adopt(std::move(established));
  }

  Task<> admit(QpConnector queue_pair) override {
    worker_->check_alive("accept");
    check_purpose(*server_, true);
    check_same_worker(*worker_, queue_pair);
    Task<HandshakeResult> handshake = shake_hands(queue_pair.offer());
    const HandshakeResult established = co_await std::move(handshake);
    queue_pair.connect_to_peer(established.offer, server_->hello().caller.transports);
  }

 private:
  Task<HandshakeResult> shake_hands(std::vector<std::byte> offer) {
    Task<HandshakeResult> handshake = server_->admit(std::move(offer));
    Result<HandshakeResult> established =
        co_await as_result(worker_->unless_stopped(std::move(handshake)));
    if (!established) {
      throw accept_failure(*server_, established.error());
    }
    co_return std::move(established).value();
  }

  Ref<WorkerCore> worker_;
  std::unique_ptr<ServerHandshake> server_;
};

}  // namespace

NativeListener::NativeListener(WorkerCore& worker, const SocketAddress& address,
                               std::string_view key)
    : ListenerImpl(worker),
      socket_(listen_on(*worker.local_info().settings, address)),
      address_(local_address(socket_)),
      admissions_(std::in_place, worker.loop()) {
  const auto policy_for = [digest = sha256(bytes_of(key))](const Hello& hello) {
    if (!is_for_listener(hello.credential)) {
      throw make_error(Errc::unreachable, "the worker is gone, and a listener has its port");
    }
    return AuthPolicy{.key = digest};
  };
  acceptor_
      .emplace(
          worker.loop(), worker.local_info(), policy_for,
          [this](std::unique_ptr<ServerHandshake> caller) { return enqueue(std::move(caller)); })
      .serve(socket_, Transport::tcp);
}

Task<> NativeListener::enqueue(std::unique_ptr<ServerHandshake> server) {
  if (waiting_.size() == max_waiting) {
    std::erase_if(waiting_, has_hung_up);
  }
  if (waiting_.size() == max_waiting) {
    server->refuse(Errc::rejected, "too many connections are waiting for the listener");
  } else {
    waiting_.push_back(std::move(server));
    changed_.notify_all();
  }
  co_return;
}

std::unique_ptr<ConnRequestImpl> NativeListener::take_request() {
  if (waiting_.empty()) {
    return nullptr;
  }
  return std::make_unique<NativeConnRequest>(worker_, take_oldest(waiting_));
}

Task<> NativeListener::accept(QpConnector queue_pair) {
  check_same_worker(*worker_, queue_pair);
  while (true) {
    check_open("accept");
    static_cast<void>(queue_pair.offer());  // Its own faults are not the peer's.
    std::erase_if(invited_, has_hung_up);
    if (invited_.empty()) {
      co_await advance(&NativeListener::invite_oldest);
      continue;
    }
    NativeConnRequest request(worker_, take_oldest(invited_));
    Task<> admission = request.admit(queue_pair);
    const Result<void> admitted = co_await as_result(std::move(admission));
    if (admitted) {
      co_return;
    }
    worker_->loop().log().write(LogLevel::info, "{}", admitted.error().what());
  }
}

Task<Endpoint> NativeListener::accept() {
  check_open("accept");
  while (admitted_.empty()) {
    co_await advance(&NativeListener::admit_oldest);
    check_open("accept");
  }
  co_return take_oldest(admitted_);
}

Task<> NativeListener::advance(Admission admission) {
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

Task<> NativeListener::attempt(Admission admission) {
  last_admission_began_ = Clock::now();
  Task<> handshake = (this->*admission)();
  const Result<void> outcome = co_await as_result(std::move(handshake));
  if (!outcome) {
    worker_->loop().log().write(LogLevel::info, "{}", outcome.error().what());
  }
  last_admission_began_ = {};
  changed_.notify_all();
}

Task<> NativeListener::admit_oldest() {
  NativeConnRequest request(worker_, take_oldest(waiting_));
  Endpoint endpoint = co_await request.admit();
  admitted_.push_back(std::move(endpoint));
}

Task<> NativeListener::invite_oldest() {
  std::unique_ptr<ServerHandshake> server = take_oldest(waiting_);
  check_purpose(*server, true);
  const Result<void> invited = co_await as_result(server->invite());
  if (!invited) {
    throw accept_failure(*server, invited.error());
  }
  invited_.push_back(std::move(server));
}

void NativeListener::on_closed() noexcept {
  acceptor_.reset();
  admissions_.reset();
  waiting_.clear();
  admitted_.clear();
  invited_.clear();
  // Closing alone would not free the port while a forked child holds the socket too.
  if (!generation_.forked()) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
  socket_ = Fd();
}

}  // namespace verbline::detail
