#include <utility>

#include "ucx/ucp_worker.hpp"

// The `ucp_listener_h` at which UCP programs connect, and its connection requests.

namespace verbline::detail::ucx {
namespace {

IpAddress from(const sockaddr_storage& storage) noexcept {
  return IpAddress::from(reinterpret_cast<const sockaddr&>(storage));
}

class UcpListenerImpl;

class UcpConnRequestImpl final : public UcpConnRequest, public Hook<> {
 public:
  UcpConnRequestImpl(UcpListenerImpl& listener, ucp_conn_request_h request) noexcept
      : listener_impl_(&listener), request_(request) {
    ucp_conn_request_attr_t attributes{};
    attributes.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR;
    if (ucp().conn_request_query(request, &attributes) == UCS_OK) {
      address_ = from(attributes.client_address);
    }
  }
  ~UcpConnRequestImpl() override { reject(); }

  [[nodiscard]] IpAddress address() const noexcept override { return address_; }
  Ref<Connection> accept() override;
  void reject() noexcept;

 private:
  /// Null once the request has been accepted or rejected.
  UcpListenerImpl* listener_impl_;
  ucp_conn_request_h request_;
  IpAddress address_;
};

class UcpListenerImpl final : public UcpListener {
 public:
  UcpListenerImpl(UcpWorkerImpl& ucp_worker, const IpAddress& address, const UcxOptions& options,
                  AcceptQueue<UcpConnRequest>& requests)
      : ucp_worker_(&ucp_worker), options_(options), requests_(&requests) {
    sockaddr_storage storage{};
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr.addrlen = address.store(storage);
    params.sockaddr.addr = reinterpret_cast<const sockaddr*>(&storage);
    params.conn_handler = {.cb = on_request, .arg = this};
    const ucs_status_t status = ucp().listener_create(ucp_worker.worker(), &params, &listener_);
    const std::string action = "listen on ucx://" + to_string(address);
    if (status == UCS_ERR_BUSY) {
      throw system_error(action, EADDRINUSE);
    }
    check(status, Errc::unsupported, action);
  }

  ~UcpListenerImpl() override {
    unanswered_.for_each([](UcpConnRequestImpl& request) { request.reject(); });
    if (!ucp_worker_->is_inherited()) {
      ucp().listener_destroy(listener_);
    }
  }

  [[nodiscard]] IpAddress address() const override {
    ucp_listener_attr_t attributes{};
    attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    check(ucp().listener_query(listener_, &attributes), Errc::unsupported, "ucp_listener_query");
    return from(attributes.sockaddr);
  }

  Ref<Connection> accept(ucp_conn_request_h request, const IpAddress& peer) {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    return ucp_worker_->create_endpoint(params, options_, to_string(peer));
  }

  void reject(ucp_conn_request_h request) noexcept {
    if (!ucp_worker_->is_inherited()) {
      ucp().listener_reject(listener_, request);
      ucp_worker_->wake();
    }
  }

 private:
  static void on_request(ucp_conn_request_h request, void* listener) noexcept {
    UcpListenerImpl& self = *static_cast<UcpListenerImpl*>(listener);
    if (self.requests_->is_full()) {
      self.reject(request);
      return;
    }
    auto waiting = std::make_unique<UcpConnRequestImpl>(self, request);
    self.unanswered_.push_back(*waiting);
    self.requests_->push(std::move(waiting));
  }

  UcpWorkerImpl* ucp_worker_;
  UcxOptions options_;
  AcceptQueue<UcpConnRequest>* requests_;
  ucp_listener_h listener_ = nullptr;
  /// The requests that are neither accepted nor rejected, including those that the program has
  /// taken from the queue.
  List<UcpConnRequestImpl> unanswered_;
};

Ref<Connection> UcpConnRequestImpl::accept() {
  if (listener_impl_ == nullptr) {
    throw Error(Errc::closed, "accept: its listener has closed, which rejected it");
  }
  unlink();
  return std::exchange(listener_impl_, nullptr)->accept(request_, address_);
}

void UcpConnRequestImpl::reject() noexcept {
  unlink();
  if (listener_impl_ != nullptr) {
    std::exchange(listener_impl_, nullptr)->reject(request_);
  }
}

}  // namespace

std::unique_ptr<UcpListener> UcpWorkerImpl::listen(const IpAddress& address,
                                                   const UcxOptions& options,
                                                   AcceptQueue<UcpConnRequest>& requests) {
  wake();
  return std::make_unique<UcpListenerImpl>(*this, address, options, requests);
}

}  // namespace verbline::detail::ucx
