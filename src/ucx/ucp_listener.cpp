#include <deque>
#include <utility>

#include "ucx/ucp_worker.hpp"

// Listening for UCP programs.

namespace verbline::detail::ucx {
namespace {

constexpr std::size_t max_waiting = 1024;

IpAddress from(const sockaddr_storage& storage) noexcept {
  return IpAddress::from(reinterpret_cast<const sockaddr&>(storage));
}

class UcpPort;

class UcpCaller final : public UcpConnRequest, public Hook<> {
 public:
  UcpCaller(UcpPort& port, ucp_conn_request_h request) noexcept : port_(&port), request_(request) {
    ucp_conn_request_attr_t facts{};
    facts.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR;
    if (ucp().conn_request_query(request, &facts) == UCS_OK) {
      address_ = from(facts.client_address);
    }
  }
  ~UcpCaller() override { reject(); }

  [[nodiscard]] IpAddress address() const noexcept override { return address_; }
  Ref<Connection> admit() override;
  void reject() noexcept;

 private:
  /// Null once it has been answered.
  UcpPort* port_;
  ucp_conn_request_h request_;
  IpAddress address_;
};

class UcpPort final : public UcpListener {
 public:
  UcpPort(UcpWorkerImpl& ucp_worker, const IpAddress& address, const UcxOptions& options,
          Condition& called)
      : ucp_worker_(&ucp_worker), options_(options), called_(&called) {
    sockaddr_storage storage{};
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr.addrlen = address.store(storage);
    params.sockaddr.addr = reinterpret_cast<const sockaddr*>(&storage);
    params.conn_handler = {.cb = on_request, .arg = this};
    const ucs_status_t status = ucp().listener_create(ucp_worker.worker(), &params, &listener_);
    const std::string doing = "listen on ucx://" + to_string(address);
    if (status == UCS_ERR_BUSY) {
      throw system_error(doing, EADDRINUSE);
    }
    check(status, Errc::unsupported, doing);
  }

  ~UcpPort() override {
    unanswered_.for_each([](UcpCaller& caller) { caller.reject(); });
    if (!ucp_worker_->is_inherited()) {
      ucp().listener_destroy(listener_);
    }
  }

  [[nodiscard]] IpAddress address() const override {
    ucp_listener_attr_t facts{};
    facts.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    check(ucp().listener_query(listener_, &facts), Errc::unsupported, "ucp_listener_query");
    return from(facts.sockaddr);
  }

  std::unique_ptr<UcpConnRequest> take_caller() override {
    if (waiting_.empty()) {
      return nullptr;
    }
    std::unique_ptr<UcpConnRequest> oldest = std::move(waiting_.front());
    waiting_.pop_front();
    return oldest;
  }

  Ref<Connection> admit(ucp_conn_request_h request, const IpAddress& peer) {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    return ucp_worker_->adopt(params, options_, to_string(peer));
  }

  void reject(ucp_conn_request_h request) noexcept {
    if (!ucp_worker_->is_inherited()) {
      ucp().listener_reject(listener_, request);
      ucp_worker_->wake();
    }
  }

 private:
  static void on_request(ucp_conn_request_h request, void* port) noexcept {
    UcpPort& self = *static_cast<UcpPort*>(port);
    if (self.waiting_.size() == max_waiting) {
      self.reject(request);
      return;
    }
    self.unanswered_.push_back(
        *self.waiting_.emplace_back(std::make_unique<UcpCaller>(self, request)));
    self.ucp_worker_->loop().notify(*self.called_);
  }

  UcpWorkerImpl* ucp_worker_;
  UcxOptions options_;
  Condition* called_;
  ucp_listener_h listener_ = nullptr;
  /// Those that have been taken too.
  List<UcpCaller> unanswered_;
  std::deque<std::unique_ptr<UcpCaller>> waiting_;
};

Ref<Connection> UcpCaller::admit() {
  if (port_ == nullptr) {
    throw Error(Errc::closed, "accept: its listener has closed, which rejected it");
  }
  unlink();
  return std::exchange(port_, nullptr)->admit(request_, address_);
}

void UcpCaller::reject() noexcept {
  unlink();
  if (port_ != nullptr) {
    std::exchange(port_, nullptr)->reject(request_);
  }
}

}  // namespace

std::unique_ptr<UcpListener> UcpWorkerImpl::listen(const IpAddress& address,
                                                   const UcxOptions& options, Condition& called) {
  wake();
  return std::make_unique<UcpPort>(*this, address, options, called);
}

}  // namespace verbline::detail::ucx
