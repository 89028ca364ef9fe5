#include "worker/native_listener.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <verbline/combinators.hpp>

#include "net/tcp_socket.hpp"

namespace verbline::detail {
namespace {

/// If the running handshakes have taken this long, `accept` starts as many more, which doubles
/// their number.
constexpr std::chrono::milliseconds stall_time(100);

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

bool has_hung_up(const std::unique_ptr<ServerHandshake>& handshake) noexcept {
  return handshake->socket().has_hung_up();
}

bool wants_queue_pair(const ServerHandshake& handshake) noexcept {
  return handshake.hello().credential == Credential::listener_for_queue_pair;
}

void check_purpose(ServerHandshake& handshake, bool with_queue_pair) {
  if (wants_queue_pair(handshake) != with_queue_pair) {
    handshake.refuse(Errc::rejected, with_queue_pair
                                         ? "the listener accepts a queue pair, not an endpoint"
                                         : "the listener accepts an endpoint, not a queue pair");
    throw make_error(Errc::invalid_argument, "accept: the peer came for {}",
                     with_queue_pair ? "an endpoint" : "a queue pair");
  }
}

Error accept_failure(const ServerHandshake& handshake, const Error& cause) {
  return in_context("accept of " + to_string(handshake.remote_address()), cause);
}

template <class T>
T take_oldest(std::deque<T>& queue) noexcept {
  T oldest = std::move(queue.front());
  queue.pop_front();
  return oldest;
}

class NativeConnRequest final : public ConnRequestImpl {
 public:
  NativeConnRequest(Ref<WorkerCore> worker, std::unique_ptr<ServerHandshake> handshake) noexcept
      : worker_(std::move(worker)), handshake_(std::move(handshake)) {}

  [[nodiscard]] SocketAddress remote_address() const override {
    return handshake_->remote_address().socket_address();
  }
  [[nodiscard]] bool is_for_queue_pair() const noexcept override {
    return wants_queue_pair(*handshake_);
  }
  void set_reject_reason(std::string_view reason) override {
    handshake_->refuse(Errc::rejected, fmt::format("rejected: {}", reason));
  }

  Task<Endpoint> accept() override {
    check_not_stopped();
    check_purpose(*handshake_, false);
    Task<HandshakeResult> task = complete({});
    HandshakeResult result = co_await std::move(task);
    co_return worker_->adopt(std::move(result));
  }

  Task<> accept(QpConnector queue_pair) override {
    check_not_stopped();
    check_purpose(*handshake_, true);
    check_same_worker(*worker_, queue_pair);
    Task<HandshakeResult> task = complete(queue_pair.connect_payload());
    const HandshakeResult result = co_await std::move(task);
    queue_pair.connect_to_peer(result.queue_pair, handshake_->hello().client.transports);
  }

 private:
  /// Throws `closed` if the worker has stopped since the request came, even if it runs again. The
  /// handshake would use the worker's former id, and `Iface`s that have been closed.
  void check_not_stopped() const {
    worker_->check_alive("accept");
    if (handshake_->worker_id() != worker_->local_info().worker_id) {
      throw stopped_error("accept", Errc::closed);
    }
  }

  Task<HandshakeResult> complete(std::vector<std::byte> payload) {
    Task<HandshakeResult> task = handshake_->accept(std::move(payload));
    Result<HandshakeResult> result = co_await as_result(worker_->unless_stopped(std::move(task)));
    if (!result) {
      throw accept_failure(*handshake_, result.error());
    }
    co_return std::move(result).value();
  }

  Ref<WorkerCore> worker_;
  std::unique_ptr<ServerHandshake> handshake_;
};

}  // namespace

NativeListener::NativeListener(WorkerCore& worker, const SocketAddress& address,
                               std::string_view key)
    : ListenerImpl(worker),
      socket_(listen_on(worker.settings(), address)),
      address_(local_address(socket_)),
      requests_(worker.loop()),
      steps_(std::in_place, worker.loop()) {
  const auto policy_for = [digest = sha256(bytes_of(key))](const Hello& hello) {
    if (!is_for_listener(hello.credential)) {
      throw make_error(Errc::unreachable, "the worker is gone, and a listener has its port");
    }
    return AuthPolicy{.key = digest};
  };
  acceptor_
      .emplace(
          worker.loop(), worker.local_info(), policy_for,
          [this](std::unique_ptr<ServerHandshake> client) { return enqueue(std::move(client)); })
      .serve(socket_, SocketKind::network);
}

Task<> NativeListener::enqueue(std::unique_ptr<ServerHandshake> handshake) {
  const WorkerGuard locked(worker_->loop());
  if (requests_.is_full()) {
    requests_.reject_if(has_hung_up);
  }
  if (requests_.is_full()) {
    handshake->refuse(Errc::rejected, "too many connections are waiting for the listener");
  } else {
    requests_.push(std::move(handshake));
  }
  co_return;
}

Task<ConnectionRequest> NativeListener::next_request() {
  std::unique_ptr<ServerHandshake> handshake = co_await requests_.pop("next_request");
  co_return Internals::make<ConnectionRequest>(
      std::make_unique<NativeConnRequest>(worker_, std::move(handshake)));
}

Task<> NativeListener::accept(QpConnector queue_pair) {
  check_same_worker(*worker_, queue_pair);
  while (true) {
    requests_.check_open("accept");
    // If the queue pair cannot be connected, this throws before a peer is taken from the queue.
    static_cast<void>(queue_pair.connect_payload());
    std::erase_if(prepared_, has_hung_up);
    if (prepared_.empty()) {
      co_await advance(&NativeListener::prepare_queue_pair);
      continue;
    }
    NativeConnRequest request(worker_, take_oldest(prepared_));
    Task<> attempt = request.accept(queue_pair);
    const Result<void> accepted = co_await as_result(std::move(attempt));
    if (accepted) {
      co_return;
    }
    worker_->loop().log().write(LogLevel::info, "{}", accepted.error().what());
  }
}

Task<Endpoint> NativeListener::accept() {
  requests_.check_open("accept");
  while (endpoints_.empty()) {
    co_await advance(&NativeListener::complete_endpoint);
    requests_.check_open("accept");
  }
  co_return take_oldest(endpoints_);
}

Task<> NativeListener::advance(Step step) {
  const Clock::time_point stalled_at = last_step_started_ + stall_time;
  if (requests_.empty()) {
    co_await requests_.changed().wait("accept");
  } else if (Clock::now() < stalled_at) {
    co_await when_any(requests_.changed().wait("accept"), sleep_until(stalled_at));
  } else if (steps_) {
    for (std::size_t count = std::max<std::size_t>(steps_->size(), 1);
         count != 0 && !requests_.empty(); --count) {
      steps_->spawn(run_step(step, requests_.try_pop()));
    }
  }
}

Task<> NativeListener::run_step(Step step, std::unique_ptr<ServerHandshake> handshake) {
  last_step_started_ = Clock::now();
  Task<> task = (this->*step)(std::move(handshake));
  const Result<void> outcome = co_await as_result(std::move(task));
  if (!outcome) {
    worker_->loop().log().write(LogLevel::info, "{}", outcome.error().what());
  }
  last_step_started_ = {};
  requests_.changed().notify_all();
}

Task<> NativeListener::complete_endpoint(std::unique_ptr<ServerHandshake> handshake) {
  NativeConnRequest request(worker_, std::move(handshake));
  Endpoint endpoint = co_await request.accept();
  endpoints_.push_back(std::move(endpoint));
}

Task<> NativeListener::prepare_queue_pair(std::unique_ptr<ServerHandshake> handshake) {
  check_purpose(*handshake, true);
  const Result<void> begun = co_await as_result(handshake->begin_accept());
  if (!begun) {
    throw accept_failure(*handshake, begun.error());
  }
  prepared_.push_back(std::move(handshake));
}

void NativeListener::on_closed(const char* why) noexcept {
  acceptor_.reset();
  steps_.reset();
  requests_.close(why);
  endpoints_.clear();
  prepared_.clear();
  // Closing alone would not free the port while a child process holds the socket too. In a forked
  // child `socket_` is empty, so the parent's port stays open.
  if (socket_) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
  socket_ = Fd();
}

}  // namespace verbline::detail
