#pragma once

#include <optional>
#include <span>
#include <string>
#include <verbline/queue_pair.hpp>

#include "qp/qp.hpp"
#include "util/held.hpp"

// What the handles of queue pairs, DC initiators and DC targets share.

namespace verbline::detail {

class QpFactory {
 public:
  /// Checks the options, and throws in the name of `what`.
  static Handle<Qp> make(const char* what, const ProtectionDomain& domain,
                         const QueuePairOptions& options, const std::optional<DcRole>& dc = {});

  static const Ref<WorkerCore>& worker_of(const ProtectionDomain& domain) noexcept {
    return domain.worker_;
  }
};

template <class Request>
void post_to(Qp& queue, std::span<const Request> requests) {
  const WorkerGuard locked(queue.loop());
  try {
    queue.post(requests);
  } catch (const Error& error) {
    throw queue.describe("post", error);
  }
  queue.loop().flush_outside_tasks();
}

QueuePairState state_of(Qp& queue);
std::string error_reason_of(Qp& queue);

}  // namespace verbline::detail
