#include "ucx/peers.hpp"

#include <array>
#include <utility>

#include "endpoint/rma/import.hpp"
#include "net/resolver.hpp"
#include "ucx/back_end.hpp"

namespace verbline::detail::ucx {
namespace {

/// See `UcxOptions::greeting`.
constexpr std::array<std::uint8_t, 4> greeting{0, 1, 2, 3};

constexpr const char* cannot_encrypt = "encryption is required, and UCX does not encrypt";

/// What a worker keeps for UCX, from the first use until the worker stops.
struct UcxState final : WorkerExtension {
  /// Declared first, so that the regions outlive the UCP worker through which peers access them.
  std::vector<Region> exported;
  std::unique_ptr<UcpWorker> ucp_worker;
};

/// The first call loads UCX and creates the UCP worker. It needs the worker lock.
UcxState& state_of(WorkerCore& worker, const char* operation) {
  worker.check_alive(operation);
  if (worker.settings().encryption == Encryption::required) {
    throw make_error(Errc::unsupported, "{}: {}", operation, cannot_encrypt);
  }
  if (worker.extension() == nullptr) {
    auto state = std::make_unique<UcxState>();
    try {
      state->ucp_worker = UcpWorker::open(worker.tables(), worker.settings().interfaces);
    } catch (const Error& error) {
      throw in_context(operation, error);
    }
    worker.extension() = std::move(state);
  }
  return static_cast<UcxState&>(*worker.extension());
}

SocketAddress with_scheme(const IpAddress& address) {
  return {address.socket_address().host(), address.port, SocketAddress::Protocol::ucx};
}

Error no_queue_pairs() { return {Errc::invalid_argument, "accept: a UCX peer has no queue pairs"}; }

void check_keyless(const char* operation, std::string_view key) {
  if (!key.empty()) {
    throw make_error(Errc::unsupported, "{}: UCX proves no key, and lets anyone in", operation);
  }
}

void check_no_private_data(const char* operation, Bytes private_data) {
  if (!private_data.empty()) {
    throw make_error(Errc::unsupported, "{}: UCX carries no private data", operation);
  }
}

class UcxConnRequest final : public ConnRequestImpl {
 public:
  UcxConnRequest(Ref<WorkerCore> worker, std::unique_ptr<UcpConnRequest> request) noexcept
      : worker_(std::move(worker)), request_(std::move(request)) {}
  ~UcxConnRequest() override {
    const WorkerGuard locked(worker_->loop());
    request_.reset();
  }

  [[nodiscard]] SocketAddress remote_address() const override {
    return with_scheme(request_->address());
  }
  [[nodiscard]] bool is_for_queue_pair() const noexcept override { return false; }
  void set_reject_reason(std::string_view /*reason*/) override {}
  [[nodiscard]] Bytes private_data() const noexcept override { return {}; }
  [[nodiscard]] Ref<WorkerCore> listening_worker() const override { return worker_; }

  Task<> accept(Ref<WorkerCore> /*worker*/, QpConnector /*queue_pair*/,
                std::vector<std::byte> /*private_data*/) override {
    throw no_queue_pairs();
  }

  Task<Endpoint> accept(Ref<WorkerCore> worker, std::vector<std::byte> private_data) override {
    check_no_private_data("accept", private_data);
    if (worker.get() != worker_.get()) {
      throw Error(Errc::unsupported, "accept: a UCX peer's request cannot change workers");
    }
    co_return accept_now();
  }

 private:
  Endpoint accept_now() {
    const WorkerGuard locked(worker_->loop());
    return EndpointFactory::owning(request_->accept());
  }

  Ref<WorkerCore> worker_;
  std::unique_ptr<UcpConnRequest> request_;
};

class UcxListener final : public ListenerImpl {
 public:
  UcxListener(WorkerCore& worker, const IpAddress& address, const UcxOptions& options)
      : ListenerImpl(worker), requests_(worker.loop()) {
    if (address.is_wildcard() && !worker.settings().interfaces.empty()) {
      throw Error(Errc::unsupported,
                  "listen: UCX cannot keep a wildcard to the interfaces that the settings allow; "
                  "give the address of one");
    }
    const WorkerGuard locked(worker.loop());
    listener_ = state_of(worker, "listen").ucp_worker->listen(address, options, requests_);
    address_ = listener_->address();
  }

  [[nodiscard]] SocketAddress address() const override { return with_scheme(address_); }
  Task<> accept(QpConnector /*queue_pair*/) override { throw no_queue_pairs(); }

  Task<Endpoint> accept() override {
    while (true) {
      std::unique_ptr<UcpConnRequest> oldest = co_await requests_.pop("accept");
      UcxConnRequest request(worker_, std::move(oldest));
      Task<Endpoint> attempt = request.accept(worker_, {});
      Result<Endpoint> endpoint = co_await as_result(std::move(attempt));
      if (endpoint) {
        co_return std::move(endpoint).value();
      }
      worker_->loop().log().write(LogLevel::info, "{}", endpoint.error().what());
    }
  }

  Task<ConnectionRequest> next_request() override {
    std::unique_ptr<UcpConnRequest> oldest = co_await requests_.pop("next_request");
    co_return Internals::make<ConnectionRequest>(
        std::make_unique<UcxConnRequest>(worker_, std::move(oldest)));
  }

 private:
  void on_closed(const char* why) noexcept override {
    const WorkerGuard locked(worker_->loop());
    requests_.close(why);
    listener_.reset();
  }

  AcceptQueue<UcpConnRequest> requests_;
  std::unique_ptr<UcpListener> listener_;
  IpAddress address_;
};

template <class Address>
Endpoint open_endpoint(WorkerCore& worker, const Address& address, const UcxOptions& options) {
  const WorkerGuard locked(worker.loop());
  return EndpointFactory::owning(state_of(worker, "connect").ucp_worker->connect(address, options));
}

/// Waits until the peer has accepted the connection.
Task<Endpoint> wait_until_connected(Endpoint peer, bool sends_greeting) {
  if (sends_greeting) {
    co_await peer.stream_send(bytes_of(greeting));
  }
  co_await peer.flush();
  co_return peer;
}

Task<Endpoint> connect_to_listener(Ref<WorkerCore> worker, SocketAddress listener,
                                   UcxOptions options) {
  worker->check_alive("connect");
  const std::string action = "connect to " + printable(to_string(listener));
  const std::vector<IpAddress> addresses = co_await resolve(std::move(listener));
  std::optional<Error> failure;
  for (IpAddress each : addresses) {
    each.bytes = each.is_wildcard() ? IpAddress::loopback(each.family).bytes : each.bytes;
    try {
      if (worker->settings().is_confined() && !each.is_loopback()) {
        throw Error(Errc::unreachable, "the settings allow only loopback");
      }
      Task<Endpoint> attempt =
          wait_until_connected(open_endpoint(*worker, each, options), options.greeting);
      co_return co_await std::move(attempt);
    } catch (const Error& error) {
      failure = in_context(action, error);
    }
    if (failure->code() != Errc::unreachable) {
      break;
    }
  }
  throw Error(*failure);
}

Task<Endpoint> connect_to_worker(Ref<WorkerCore> worker, UcxAddress address, UcxOptions options) {
  Task<Endpoint> attempt = wait_until_connected(open_endpoint(*worker, address, options), false);
  co_return co_await std::move(attempt);
}

}  // namespace

Ref<ListenerImpl> listen(WorkerCore& worker, const SocketAddress& address,
                         const ListenOptions& options) {
  check_keyless("listen", options.key);
  if (options.share_port) {
    throw Error(Errc::unsupported, "listen: a UCX listener cannot share its port");
  }
  const IpAddress local = addresses_to_listen_on(worker.settings(), address).front();
  return Ref<ListenerImpl>(make_ref<UcxListener>(worker, local, options.ucx));
}

Task<Endpoint> connect(WorkerCore& worker, const SocketAddress& listener,
                       const ConnectOptions& options) {
  check_keyless("connect", options.key);
  check_no_private_data("connect", options.private_data);
  if (!options.transports.empty() && options.transports != Transport::ucx) {
    throw Error(Errc::invalid_argument, "connect: UCX chooses its own transports; see UCX_TLS");
  }
  return connect_to_listener(Ref(worker), listener, options.ucx);
}

Task<Endpoint> connect(WorkerCore& worker, const UcxAddress& address, const UcxOptions& options) {
  return connect_to_worker(Ref(worker), address, options);
}

UcxAddress address_of_worker(WorkerCore& worker) {
  const WorkerGuard locked(worker.loop());
  return state_of(worker, "ucx_address").ucp_worker->address();
}

UcxKey export_region(WorkerCore& worker, Region region) {
  // This starts the progress thread, which serves peers while the program does not poll.
  worker.connection_manager("export_to_ucx").served_address();
  const WorkerGuard locked(worker.loop());
  UcxState& state = state_of(worker, "export_to_ucx");
  state.exported.reserve(state.exported.size() + 1);
  UcxKey key = state.ucp_worker->map_memory(region.bytes());
  state.exported.push_back(std::move(region));
  return key;
}

Ref<Import> import_key(Connection& connection, const UcxKey& key) {
  const WorkerGuard locked(connection.worker_lock());
  try {
    if (connection.traits().transport != Transport::ucx) {
      throw Error(Errc::invalid_argument, "it is no UCX peer");
    }
    if (key.packed().empty() || key.size() > INT64_MAX) {
      throw Error(Errc::invalid_argument, "the key is empty, or its size absurd");
    }
    if (!connection.is_open()) {
      throw connection.cause();
    }
    return import(connection, key);
  } catch (const Error& error) {
    throw connection.describe("import from", error);
  }
}

std::vector<Feature> features(const Settings& settings) {
  const std::string version = built_against();
  if (version.empty()) {
    return {feature("UCX peers", "", "this build has no UCX component")};
  }
  if (settings.encryption == Encryption::required) {
    return {feature("UCX peers", "", cannot_encrypt)};
  }
  return {
      feature(
          "UCX peers",
          fmt::format("built against UCX {}, which is loaded on first use; not encrypted", version),
          ""),
      {.name = "UCX cancelling",
       .support = Support::emulated,
       .reason = "every buffer is copied, so it is free at once; what UCX has still arrives"},
      feature("UCX key checks", "", "UCX checks no key or bound, and cannot revoke an export"),
      feature("UCX budget", "", "UCX holds no sender back, so unread messages take any memory"),
      feature("UCX tag senders", "", "UCX does not say who sent a tagged message"),
      feature("UCX half-close", "", "UCX cannot end one direction of a stream, nor give notices")};
}

}  // namespace verbline::detail::ucx
