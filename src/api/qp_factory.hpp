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
  /// Checks the options, and throws in the name of `operation`.
  static Handle<Qp> make(const char* operation, const ProtectionDomain& domain,
                         const QueuePairOptions& options, const std::optional<DcRole>& dc = {});

  static const Ref<WorkerCore>& worker_of(const ProtectionDomain& domain) noexcept {
    return domain.worker_;
  }
};

template <class Request>
void post_to(Qp& qp, std::span<const Request> requests) {
  const WorkerGuard locked(qp.loop());
  try {
    qp.post(requests);
  } catch (const Error& error) {
    throw qp.describe("post", error);
  }
  qp.loop().flush_outside_tasks();
}

QueuePairState state_of(Qp& qp);
std::string error_reason_of(Qp& qp);

}  // namespace verbline::detail
