#pragma once

#include <optional>
#include <span>
#include <string>
#include <verbline/queue_pair.hpp>

#include "api/held.hpp"
#include "queues/queue.hpp"

// What the handles of queue pairs, DC initiators and DC targets share.

namespace verbline::detail {

class QueueMaker {
 public:
  /// Checks the options, and throws in the name of `what`.
  static Handle<Queue> make(const char* what, const ProtectionDomain& domain,
                            const QueuePairOptions& options, const std::optional<DcRole>& dc = {});

  static const Ref<WorkerCore>& worker_of(const ProtectionDomain& domain) noexcept {
    return domain.worker_;
  }
};

template <class Request>
void post_to(Queue& queue, std::span<const Request> requests) {
  const Entry entry(queue.loop());
  try {
    queue.post(requests);
  } catch (const Error& error) {
    throw queue.describe("post", error);
  }
  queue.loop().flush_outside_tasks();
}

QueuePairState state_of(Queue& queue);
std::string error_reason_of(Queue& queue);

}  // namespace verbline::detail
