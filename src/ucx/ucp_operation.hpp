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

/// One or more non-blocking UCP requests, and the buffer that they use. UCX cannot cancel a
/// request, so an operation holds a reference to itself until all its requests have completed, even
/// if the program's operation is cancelled or the connection is destroyed.
class UcpOperation : public std::enable_shared_from_this<UcpOperation>,
                     public Hook<UcpWorkerImpl>,
                     public Hook<UcpLink>,
                     NonMovable {
 public:
  explicit UcpOperation(std::size_t size = 0);

  [[nodiscard]] MutableBytes bytes() const noexcept { return {bytes_.get(), size_}; }
  [[nodiscard]] bool is_running() const noexcept { return outstanding_ != 0; }
  [[nodiscard]] ucs_status_t status() const noexcept { return status_; }

  /// The parameters that make a UCP request report to this operation. `send_params` is for every
  /// request but a receive: send, RMA, atomic, flush and close.
  [[nodiscard]] ucp_request_param_t send_params() noexcept;
  [[nodiscard]] ucp_request_param_t tag_recv_params() noexcept;
  [[nodiscard]] ucp_request_param_t am_recv_params() noexcept;

  /// Takes the result of a `ucp_*_nbx` call that was given those parameters. While requests are
  /// outstanding, the operation is in `running`.
  void track(ucs_status_ptr_t result, List<UcpOperation, UcpWorkerImpl>& running);

  /// Drops the reference to itself. For use after the UCP worker has been destroyed, when the
  /// requests will never complete.
  void abandon() noexcept { self_.reset(); }

  /// Called each time that no request is outstanding any more, perhaps from a callback of UCX.
  std::function<void(UcpOperation&)> on_complete;
  /// The rkey that the requests use, which must live until they have completed.
  std::shared_ptr<void> key;

 private:
  static void on_request_complete(void* request, ucs_status_t status, void* operation) noexcept;
  void record_status(ucs_status_t status) noexcept;

  std::unique_ptr<std::byte[]> bytes_;  // NOLINT(modernize-avoid-c-arrays): it is not zeroed.
  std::size_t size_;
  /// The number of outstanding requests. It can be negative, because UCX may complete a request
  /// before the call returns, and so before `track` has counted it.
  std::ptrdiff_t outstanding_ = 0;
  ucs_status_t status_ = UCS_OK;
  std::shared_ptr<UcpOperation> self_;
};

}  // namespace verbline::detail::ucx
