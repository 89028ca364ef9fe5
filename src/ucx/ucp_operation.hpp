#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <verbline/bytes.hpp>
#include <verbline/detail/list.hpp>
#include <verbline/detail/ref.hpp>

#include "ucx/library.hpp"

namespace verbline::detail::ucx {

class UcpLink;
class UcpWorkerImpl;

/// Calls of UCP, with the buffer that they use. UCX cannot take a call back, so a job keeps itself
/// until all have ended, whatever becomes of the operation or the connection that it is for.
class UcpOperation : public std::enable_shared_from_this<UcpOperation>,
                     public Hook<UcpWorkerImpl>,
                     public Hook<UcpLink>,
                     NonMovable {
 public:
  explicit UcpOperation(std::size_t size = 0);

  [[nodiscard]] MutableBytes bytes() const noexcept { return {bytes_.get(), size_}; }
  [[nodiscard]] bool is_running() const noexcept { return outstanding_ != 0; }
  [[nodiscard]] ucs_status_t status() const noexcept { return status_; }

  /// For a call that sends, flushes or closes; for a tag's receive; for an active message's.
  [[nodiscard]] ucp_request_param_t send_params() noexcept;
  [[nodiscard]] ucp_request_param_t tag_recv_params() noexcept;
  [[nodiscard]] ucp_request_param_t am_recv_params() noexcept;

  /// Takes what such a call has returned.
  void track(ucs_status_ptr_t result, List<UcpOperation, UcpWorkerImpl>& running);

  /// UCX has been destroyed, and will never end it.
  void abandon() noexcept { self_.reset(); }

  /// Called whenever nothing of it is running any more, perhaps from within UCX.
  std::function<void(UcpOperation&)> on_complete;
  /// What else UCX needs meanwhile.
  std::shared_ptr<void> key;

 private:
  static void on_request_complete(void* request, ucs_status_t status, void* operation) noexcept;
  void record_status(ucs_status_t status) noexcept;

  std::unique_ptr<std::byte[]> bytes_;  // NOLINT(modernize-avoid-c-arrays): it is not zeroed.
  std::size_t size_;
  /// UCX may end a call before that returns, and so before it is counted.
  std::ptrdiff_t outstanding_ = 0;
  ucs_status_t status_ = UCS_OK;
  std::shared_ptr<UcpOperation> self_;
};

}  // namespace verbline::detail::ucx
