#include "worker/native_listener.hpp"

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
Fd listen_on(const std::vector<IpAddress>& candidates, bool shares_port) {
  for (std::size_t index = 0;; ++index) {
    try {
      return listen_tcp(candidates[index], {.reuse_port = shares_port});
    } catch (const Error& error) {
      if (index + 1 == candidates.size() || error.code() == std::errc::address_in_use) {
        throw;
      }
    }
  }
}

/// Whether a socket at `address` would get a connection to `called`.
bool covers(const IpAddress& address, const IpAddress& called) noexcept {
  return address.is_wildcard()
             ? address.family == IpAddress::Family::v6 || address.family == called.family
             : address.is_same_host(called);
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
  return handshake.hello().purpose != Purpose::link;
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

/// It holds no `Ref`, so it may move to another thread.
class NativeConnRequest final : public ConnRequestImpl {
 public:
  NativeConnRequest(const WorkerCore& worker, std::unique_ptr<ServerHandshake> handshake) noexcept
      : worker_(worker.until_stopped()), handshake_(std::move(handshake)) {}

  [[nodiscard]] SocketAddress remote_address() const override {
    return handshake_->remote_address().socket_address();
  }
  [[nodiscard]] bool is_for_queue_pair() const noexcept override {
    return wants_queue_pair(*handshake_);
  }
  void set_reject_reason(std::string_view reason) override {
    handshake_->refuse(Errc::rejected, fmt::format("rejected: {}", reason));
  }

  [[nodiscard]] Bytes private_data() const noexcept override {
    return handshake_->hello().private_data;
  }

  [[nodiscard]] Ref<WorkerCore> listening_worker() const override {
    const std::shared_ptr<WorkerCore> worker = worker_.lock();
    if (worker == nullptr) {
      throw stopped_error("accept", Errc::closed);
    }
    return Ref(*worker);
  }

  Task<Endpoint> accept(Ref<WorkerCore> worker, std::vector<std::byte> private_data) override {
    worker->check_alive("accept");
    check_purpose(*handshake_, false);
    Task<HandshakeResult> task = complete(*worker, {.private_data = std::move(private_data)});
    HandshakeResult result = co_await std::move(task);
    co_return worker->adopt(std::move(result));
  }

  Task<> accept(Ref<WorkerCore> worker, QpConnector queue_pair,
                std::vector<std::byte> private_data) override {
    worker->check_alive("accept");
    check_purpose(*handshake_, true);
    check_same_worker(*worker, queue_pair);
    Task<HandshakeResult> task = complete(*worker, {.queue_pair = queue_pair.connect_payload(),
                                                    .private_data = std::move(private_data)});
    HandshakeResult result = co_await std::move(task);
    queue_pair.connect_as(LinkParams::Role::server, std::move(result),
                          handshake_->hello().client.transports);
  }

 private:
  Task<HandshakeResult> complete(WorkerCore& worker, AcceptParams params) {
    Task<HandshakeResult> task = handshake_->accept(worker.local_info(), std::move(params));
    Result<HandshakeResult> result = co_await as_result(worker.unless_stopped(std::move(task)));
    if (!result) {
      throw accept_failure(*handshake_, result.error());
    }
    co_return std::move(result).value();
  }

  std::weak_ptr<WorkerCore> worker_;
  std::unique_ptr<ServerHandshake> handshake_;
};

}  // namespace

NativeListener::NativeListener(WorkerCore& worker, const SocketAddress& address,
                               const ListenOptions& options)
    : ListenerImpl(worker), requests_(worker.loop()), steps_(std::in_place, worker.loop()) {
  const Digest key = listener_psk_now(options.key);
  const std::vector<IpAddress> candidates = addresses_to_listen_on(worker.settings(), address);
  if (address.port() != 0 && address.port() == worker.port_settings().port) {
    join_worker_port(candidates.front(), options.share_port);
  } else {
    socket_ = listen_on(candidates, options.share_port);
    address_ = local_address(socket_);
  }
  Acceptor::Handlers handlers{
      .policy_for =
          [this, key](const ServerHandshake& client) {
            if (client.identity().credential != Credential::listener) {
              throw make_error(Errc::unreachable,
                               "the worker is gone, and a listener has its port");
            }
            // On the worker's port, a client that nobody claims stays with whoever accepted it.
            if (!covers(address_, client.local_address())) {
              throw make_error(Errc::unreachable, "nobody is listening at that address");
            }
            return AuthPolicy{.key = key};
          },
      .on_authenticated =
          [this](std::unique_ptr<ServerHandshake> client) { return enqueue(std::move(client)); },
      .until_room = [this] { return until_room(); }};
  acceptor_.emplace(worker.loop(), worker.local_info(), std::move(handlers), share_.get());
  if (socket_) {
    acceptor_->serve(socket_, SocketKind::network);
    return;
  }
  for (const Fd& socket : worker_port_->sockets()) {
    acceptor_->serve(socket, SocketKind::network);
  }
}

void NativeListener::join_worker_port(const IpAddress& address, bool shares_port) {
  const LocalInfo& local = worker_->local_info();
  address_ = address;
  share_ = std::make_unique<PortShare>(
      local, address.port,
      shares_port ? PortShare::Kind::sharing_listener : PortShare::Kind::listener,
      [address](const ServerHandshake& client) {
        return client.identity().credential == Credential::listener &&
               covers(address, client.local_address());
      });
  worker_port_.emplace(local.settings, address.port, share_.get());
  if (!address.is_wildcard() && (!is_own_address(address) || !worker_port_->reach(address))) {
    throw system_error("listen on " + to_string(address), EADDRNOTAVAIL);
  }
}

Task<> NativeListener::enqueue(std::unique_ptr<ServerHandshake> handshake) {
  const WorkerGuard locked(worker_->loop());
  requests_.push(std::move(handshake));
  co_return;
}

Task<> NativeListener::until_room() {
  while (requests_.size() >= max_pending_handshakes()) {
    co_await requests_.shortened().wait("accept");
  }
}

Task<ConnectionRequest> NativeListener::next_request() {
  std::unique_ptr<ServerHandshake> handshake = co_await requests_.pop("next_request");
  co_return Internals::make<ConnectionRequest>(
      std::make_unique<NativeConnRequest>(*worker_, std::move(handshake)));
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
    NativeConnRequest request(*worker_, take_oldest(prepared_));
    Task<> attempt = request.accept(worker_, queue_pair, {});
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
  NativeConnRequest request(*worker_, std::move(handshake));
  Task<Endpoint> attempt = request.accept(worker_, {});
  Endpoint endpoint = co_await std::move(attempt);
  endpoints_.push_back(std::move(endpoint));
}

Task<> NativeListener::prepare_queue_pair(std::unique_ptr<ServerHandshake> handshake) {
  check_purpose(*handshake, true);
  Task<> first_part = handshake->begin_accept(worker_->local_info());
  const Result<void> begun = co_await as_result(std::move(first_part));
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
  worker_port_.reset();
  share_.reset();
  stop_listening(socket_);
  socket_ = Fd();
}

}  // namespace verbline::detail
