#include <algorithm>
#include <utility>
#include <verbline/combinators.hpp>
#include <verbline/rdma_cm.hpp>

#include "api/refuse_ucx.hpp"
#include "net/resolver.hpp"
#include "util/held.hpp"
#include "worker/qp_connector.hpp"

namespace verbline {
namespace {

using detail::QpConnector;
using detail::unanswered;
using detail::hw::CmRequest;
using detail::hw::PrivateData;

Task<PrivateData> cm_connect(QpConnector connector, SocketAddress listener,
                             detail::hw::CmConnectOptions options) {
  try {
    detail::hw::HwQpBase& qp = connector.for_rdma_cm();
    const std::vector<detail::IpAddress> addresses = co_await detail::resolve(listener);
    Task<PrivateData> attempt = qp.cm_connect(addresses.front(), std::move(options));
    co_return co_await std::move(attempt);
  } catch (const Error& error) {
    throw detail::in_context("rdma_cm_connect to " + detail::printable(to_string(listener)), error);
  }
}

Task<> cm_accept(QpConnector connector, std::unique_ptr<CmRequest> request, PrivateData data) {
  const std::string peer = to_string(request->remote_address);
  try {
    Task<> attempt = connector.for_rdma_cm().cm_accept(std::move(request), std::move(data));
    co_await std::move(attempt);
  } catch (const Error& error) {
    throw detail::in_context("accept of " + peer, error);
  }
}

Task<RdmaCmRequest> wrap_request(Task<std::unique_ptr<CmRequest>> next) {
  std::unique_ptr<CmRequest> request = co_await std::move(next);
  co_return detail::Internals::make<RdmaCmRequest>(std::move(request));
}

}  // namespace

Task<std::vector<std::byte>> rdma_cm_connect(QueuePair& queue_pair, const SocketAddress& listener,
                                             const RdmaCmOptions& options) {
  using namespace std::chrono_literals;
  detail::refuse_ucx("rdma_cm_connect", listener);
  if (options.resolve_timeout <= 0ms) {
    throw Error(Errc::invalid_argument, "rdma_cm_connect: resolve_timeout must be positive");
  }
  return cm_connect(
      QpConnector::of(queue_pair), listener,
      {.data = PrivateData(options.private_data.begin(), options.private_data.end()),
       .rejection = options.rejection,
       .resolve_timeout = std::min<std::chrono::milliseconds>(options.resolve_timeout, 24h)});
}

Task<std::vector<std::byte>> rdma_cm_connect(QueuePair& queue_pair, std::string_view listener,
                                             const RdmaCmOptions& options) {
  return rdma_cm_connect(queue_pair, SocketAddress::parse(listener), options);
}

RdmaCmRequest::RdmaCmRequest(std::unique_ptr<CmRequest> request) noexcept
    : request_(std::move(request)) {}
RdmaCmRequest::RdmaCmRequest(RdmaCmRequest&& other) noexcept = default;
RdmaCmRequest& RdmaCmRequest::operator=(RdmaCmRequest&& other) noexcept = default;
RdmaCmRequest::~RdmaCmRequest() = default;

SocketAddress RdmaCmRequest::remote_address() const {
  return unanswered(request_, "remote_address").remote_address.socket_address();
}

Bytes RdmaCmRequest::private_data() const {
  return unanswered(request_, "private_data").private_data;
}

Task<> RdmaCmRequest::accept(QueuePair& queue_pair, Bytes private_data) {
  unanswered(request_, "accept");
  QpConnector connector = QpConnector::of(queue_pair);
  PrivateData data(private_data.begin(), private_data.end());
  return cm_accept(std::move(connector), std::move(request_), std::move(data));
}

void RdmaCmRequest::reject(Bytes private_data) {
  unanswered(request_, "reject").reject(private_data);
  request_.reset();
}

RdmaCmListener::RdmaCmListener(Worker& worker, const SocketAddress& address) {
  detail::refuse_ucx("RdmaCmListener", address);
  detail::WorkerCore& core = worker.core();
  try {
    detail::hw::HwDevice& device = core.hw_device();
    const detail::IpAddress local = detail::resolve_now(address).front();
    if (!local.is_wildcard() && !core.settings().allows_local(local)) {
      throw Error(Errc::invalid_argument,
                  "that is on none of the interfaces that the settings allow");
    }
    const detail::WorkerGuard locked(core.loop());
    listener_ = detail::Handle(device.listen(local));
  } catch (const Error& error) {
    throw detail::in_context("listen by rdma_cm on " + detail::printable(to_string(address)),
                             error);
  }
}

SocketAddress RdmaCmListener::address() const {
  return detail::held(listener_.ref(), "address", "listener").address().socket_address();
}

Task<RdmaCmRequest> RdmaCmListener::next_request() {
  return wrap_request(detail::held(listener_.ref(), "next_request", "listener").next());
}

}  // namespace verbline
