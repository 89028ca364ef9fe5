#include "ucx/ucp_operation.hpp"

#include <utility>

namespace verbline::detail::ucx {

UcpOperation::UcpOperation(std::size_t size)
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    : bytes_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {}

ucp_request_param_t UcpOperation::send_params() noexcept {
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  param.cb.send = on_request_complete;
  param.user_data = this;
  return param;
}

ucp_request_param_t UcpOperation::tag_recv_params() noexcept {
  ucp_request_param_t param = send_params();
  param.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t* /*info*/,
                     void* operation) { on_request_complete(request, status, operation); };
  return param;
}

ucp_request_param_t UcpOperation::am_recv_params() noexcept {
  ucp_request_param_t param = send_params();
  param.cb.recv_am = [](void* request, ucs_status_t status, std::size_t /*length*/,
                        void* operation) { on_request_complete(request, status, operation); };
  return param;
}

void UcpOperation::track(ucs_status_ptr_t result, List<UcpOperation, UcpWorkerImpl>& running) {
  // The result is null for an immediate success, a small negative number for a failure, and
  // otherwise a request.
  const auto number = reinterpret_cast<std::intptr_t>(result);
  if (number <= 0 && number >= UCS_ERR_LAST) {
    record_status(static_cast<ucs_status_t>(number));
  } else if (++outstanding_ == 0) {
    record_status(UCS_OK);
  } else if (self_ == nullptr) {
    self_ = shared_from_this();
    running.push_back(*this);
  }
}

void UcpOperation::on_request_complete(void* request, ucs_status_t status,
                                       void* operation) noexcept {
  ucp().request_free(request);
  UcpOperation& completed = *static_cast<UcpOperation*>(operation);
  std::shared_ptr<UcpOperation> self;
  if (--completed.outstanding_ == 0) {
    self = std::move(completed.self_);
    completed.Hook<UcpWorkerImpl>::unlink();
  }
  completed.record_status(status);
}

void UcpOperation::record_status(ucs_status_t status) noexcept {
  status_ = status_ != UCS_OK ? status_ : status;
  if (outstanding_ == 0 && on_complete) {
    on_complete(*this);
  }
}

}  // namespace verbline::detail::ucx
