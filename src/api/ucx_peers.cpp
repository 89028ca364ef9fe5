#include "api/ucx_peers.hpp"

#include <array>
#include <utility>

#include "api/held.hpp"
#include "endpoint/rma/import.hpp"
#include "memory/region_state.hpp"
#include "net/resolver.hpp"

namespace verbline {
namespace detail {
namespace {

constexpr std::array<std::uint8_t, 4> greeting{0, 1, 2, 3};

SocketAddress with_scheme(const IpAddress& address) {
  return {address.socket_address().host(), address.port, SocketAddress::Protocol::ucx};
}

Error no_queue_pairs() { return {Errc::invalid_argument, "accept: a UCX peer has no queue pairs"}; }

void check_keyless(const char* operation, std::string_view key) {
  if (!key.empty()) {
    throw make_error(Errc::unsupported, "{}: UCX proves no key, and lets anyone in", operation);
  }
}

class UcxConnRequest final : public ConnRequestImpl {
 public:
  UcxConnRequest(Ref<WorkerCore> worker, std::unique_ptr<ucx::UcpConnRequest> caller) noexcept
      : worker_(std::move(worker)), caller_(std::move(caller)) {}
  ~UcxConnRequest() override {
    const WorkerGuard locked(worker_->loop());
    caller_.reset();
  }

  [[nodiscard]] SocketAddress remote_address() const override {
    return with_scheme(caller_->address());
  }
  [[nodiscard]] bool is_for_queue_pair() const noexcept override { return false; }
  void explain(std::string_view /*reason*/) override {}
  Task<> admit(QpConnector /*queue_pair*/) override { throw no_queue_pairs(); }

  Task<Endpoint> admit() override { co_return admit_now(); }

 private:
  Endpoint admit_now() {
    const WorkerGuard locked(worker_->loop());
    return EndpointFactory::owning(caller_->admit());
  }

  Ref<WorkerCore> worker_;
  std::unique_ptr<ucx::UcpConnRequest> caller_;
};

class UcxListener final : public ListenerImpl {
 public:
  UcxListener(WorkerCore& worker, const IpAddress& address, const UcxOptions& options)
      : ListenerImpl(worker) {
    if (address.is_wildcard() && !worker.local_info().settings->interfaces.empty()) {
      throw Error(Errc::unsupported,
                  "listen: UCX cannot keep a wildcard to the interfaces that the settings allow; "
                  "give the address of one");
    }
    const WorkerGuard locked(worker.loop());
    port_ = worker.ucp_worker("listen").listen(address, options, changed_);
    address_ = port_->address();
  }

  [[nodiscard]] SocketAddress address() const override { return with_scheme(address_); }
  Task<> accept(QpConnector /*queue_pair*/) override { throw no_queue_pairs(); }

  Task<Endpoint> accept() override {
    while (true) {
      check_open("accept");
      const std::unique_ptr<ConnRequestImpl> request = take_request();
      if (request == nullptr) {
        co_await changed_.wait("accept");
        continue;
      }
      Result<Endpoint> endpoint = co_await as_result(request->admit());
      if (endpoint) {
        co_return std::move(endpoint).value();
      }
      worker_->loop().log().write(LogLevel::info, "{}", endpoint.error().what());
    }
  }

 private:
  std::unique_ptr<ConnRequestImpl> take_request() override {
    const WorkerGuard locked(worker_->loop());
    std::unique_ptr<ucx::UcpConnRequest> caller = port_->take_caller();
    return caller ? std::make_unique<UcxConnRequest>(worker_, std::move(caller)) : nullptr;
  }

  void on_closed() noexcept override {
    const WorkerGuard locked(worker_->loop());
    port_.reset();
  }

  std::unique_ptr<ucx::UcpListener> port_;
  IpAddress address_;
};

template <class Address>
Endpoint call(WorkerCore& worker, const Address& address, const UcxOptions& options) {
  const WorkerGuard locked(worker.loop());
  return EndpointFactory::owning(worker.ucp_worker("connect").connect(address, options));
}

/// Waits until the peer has answered a call.
Task<Endpoint> established(Endpoint peer, bool greets) {
  if (greets) {
    co_await peer.stream_send(bytes_of(greeting));
  }
  co_await peer.flush();
  co_return peer;
}

Task<Endpoint> call_listener(Ref<WorkerCore> worker, SocketAddress listener, UcxOptions options) {
  worker->check_alive("connect");
  const std::string doing = "connect to " + printable(to_string(listener));
  const std::vector<IpAddress> addresses = co_await resolve(worker->loop(), std::move(listener));
  std::optional<Error> failure;
  for (IpAddress each : addresses) {
    each.bytes = each.is_wildcard() ? IpAddress::loopback(each.family).bytes : each.bytes;
    try {
      if (worker->local_info().settings->is_confined() && !each.is_loopback()) {
        throw Error(Errc::unreachable, "the settings allow only loopback");
      }
      Task<Endpoint> attempt = established(call(*worker, each, options), options.greeting);
      co_return co_await std::move(attempt);
    } catch (const Error& error) {
      failure = in_context(doing, error);
    }
    if (failure->code() != Errc::unreachable) {
      break;
    }
  }
  throw Error(*failure);
}

Task<Endpoint> call_worker(Ref<WorkerCore> worker, UcxAddress address, UcxOptions options) {
  Task<Endpoint> attempt = established(call(*worker, address, options), false);
  co_return co_await std::move(attempt);
}

}  // namespace

Ref<ListenerImpl> listen_for_ucx(WorkerCore& worker, const SocketAddress& address,
                                 const ListenOptions& options) {
  check_keyless("listen", options.key);
  const IpAddress local = addresses_to_listen_on(*worker.local_info().settings, address).front();
  return Ref<ListenerImpl>(make_ref<UcxListener>(worker, local, options.ucx));
}

Task<Endpoint> connect_to_ucx(WorkerCore& worker, const SocketAddress& listener,
                              const ConnectOptions& options) {
  check_keyless("connect", options.key);
  if (!options.transports.empty() && options.transports != Transport::ucx) {
    throw Error(Errc::invalid_argument, "connect: UCX chooses its own transports; see UCX_TLS");
  }
  return call_listener(Ref(worker), listener, options.ucx);
}

}  // namespace detail

using detail::WorkerGuard;

UcxAddress Worker::ucx_address() {
  const WorkerGuard locked(core().loop());
  return core().ucp_worker("ucx_address").address();
}

Task<Endpoint> Worker::connect(const UcxAddress& address, const UcxOptions& options) {
  if (address.bytes().empty()) {
    throw Error(Errc::invalid_argument, "connect: the UCX address is empty");
  }
  return detail::call_worker(detail::Ref(core()), address, options);
}

UcxKey Worker::export_to_ucx(Region region) {
  if (region.state_ == nullptr) {
    throw detail::empty_handle("export_to_ucx", "region");
  }
  if (region.size() == 0 || region.state_->is_read_only()) {
    throw Error(Errc::invalid_argument,
                "export_to_ucx: the region is empty, or is read-only, which UCX does not enforce");
  }
  detail::WorkerCore& self = core();
  // That starts the progress thread.
  self.connection_manager("export_to_ucx").served_address();
  const WorkerGuard locked(self.loop());
  return self.export_to_ucx(std::move(region));
}

RemoteMemory Endpoint::import(const UcxKey& key) {
  detail::Connection& connection = held(connection_, "import", "endpoint");
  const WorkerGuard locked(connection.worker_lock());
  try {
    if (!connection.is_foreign() || key.packed().empty() || key.size() > INT64_MAX) {
      throw Error(Errc::invalid_argument, connection.is_foreign()
                                              ? "the key is empty, or its size absurd"
                                              : "it is no UCX peer");
    }
    if (!connection.is_open()) {
      throw connection.cause();
    }
    return RemoteMemory(detail::ucx::import(connection, key));
  } catch (const Error& error) {
    throw connection.describe("import from", error);
  }
}

}  // namespace verbline
