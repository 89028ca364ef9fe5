#include "ucx/job.hpp"

#include <utility>

namespace verbline::detail::ucx {

Job::Job(std::size_t size)
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    : bytes_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {}

ucp_request_param_t Job::for_send() noexcept {
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  param.cb.send = on_end;
  param.user_data = this;
  return param;
}

ucp_request_param_t Job::for_tag() noexcept {
  ucp_request_param_t param = for_send();
  param.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t* /*info*/,
                     void* job) { on_end(request, status, job); };
  return param;
}

ucp_request_param_t Job::for_payload() noexcept {
  ucp_request_param_t param = for_send();
  param.cb.recv_am = [](void* request, ucs_status_t status, std::size_t /*length*/, void* job) {
    on_end(request, status, job);
  };
  return param;
}

void Job::follow(ucs_status_ptr_t result, List<Job, UcpWorkerImpl>& running) {
  // It is null for a success, a small negative number for a failure, and otherwise a request.
  const auto number = reinterpret_cast<std::intptr_t>(result);
  if (number <= 0 && number >= UCS_ERR_LAST) {
    note(static_cast<ucs_status_t>(number));
  } else if (++running_ == 0) {
    note(UCS_OK);
  } else if (self_ == nullptr) {
    self_ = shared_from_this();
    running.push_back(*this);
  }
}

void Job::on_end(void* request, ucs_status_t status, void* job) noexcept {
  ucp().request_free(request);
  Job& ended = *static_cast<Job*>(job);
  std::shared_ptr<Job> last;
  if (--ended.running_ == 0) {
    last = std::move(ended.self_);
    ended.Hook<UcpWorkerImpl>::unlink();
  }
  ended.note(status);
}

void Job::note(ucs_status_t status) noexcept {
  status_ = status_ != UCS_OK ? status_ : status;
  if (running_ == 0 && then) {
    then(*this);
  }
}

}  // namespace verbline::detail::ucx
