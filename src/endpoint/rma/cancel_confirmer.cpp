#include "endpoint/rma/cancel_confirmer.hpp"

#include "endpoint/connection.hpp"

namespace verbline::detail {

void ConfirmRequest::start() {
  if (!connection) {
    fail(empty_handle("confirm_cancelled", "endpoint"));
  } else {
    const WorkerGuard locked(connection->worker_lock());
    connection->rma_initiator().confirmer().start(*this);
  }
}

void CancelConfirmer::start(ConfirmRequest& request) {
  if (connection_->requests().add(request)) {
    BulkPath* device = connection_->bulk_paths().asynchronous();
    request.id = last_abandoned_;
    request.fence = device != nullptr ? device->fence() : 0;
    waiting_.push_back(request);
    finish_confirmed();
    connection_->stay_awake();
  }
}

void CancelConfirmer::finish_confirmed() noexcept {
  BulkPath* device = connection_->bulk_paths().asynchronous();
  while (auto* oldest = static_cast<ConfirmRequest*>(waiting_.first())) {
    if (oldest->id > answered_ || (device != nullptr && !device->has_passed(oldest->fence))) {
      return;
    }
    connection_->requests().finish(*oldest);
  }
}

}  // namespace verbline::detail
