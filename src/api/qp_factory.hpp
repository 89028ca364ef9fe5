#pragma once

#include <optional>
#include <span>
#include <string>
#include <verbline/queue_pair.hpp>

#include "qp/qp.hpp"
#include "util/held.hpp"

// The code that `QueuePair`, `DcInitiator` and `DcTarget` have in common.

namespace verbline::detail {

/// Creates queue pairs from public handles, whose private members it may read.
class QpFactory {
 public:
  /// Checks the options, and creates the queue pair. The error for an empty `domain` names
  /// `operation`.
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
