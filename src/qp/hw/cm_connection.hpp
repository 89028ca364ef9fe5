#pragma once

#include <memory>

#include "qp/hw/ibv_device.hpp"

// Connects queue pairs through rdma_cm.

namespace verbline::detail::hw {

class HwQp;

/// The rdma_cm id of one QP, from the start of an attempt to connect until the QP is reset or
/// destroyed. When the peer disconnects, the QP goes into error.
class CmConnection : NonMovable {
 public:
  // `qp` owns this object, and the tasks keep it alive. They take the worker lock themselves.
  Task<PrivateData> connect(Ref<HwQp> qp, IpAddress server, CmConnectOptions options);
  Task<> accept(Ref<HwQp> qp, std::unique_ptr<CmRequest> request, PrivateData data);

  /// Disconnects, or fails the attempt in progress. `why` is a string literal.
  void close(const char* why) noexcept;

 private:
  class Attempt;

  /// Shared with the attempt in progress.
  std::shared_ptr<ib::CmId> id_;
};

Ref<CmListener> make_cm_listener(IbvDevice& device, const IpAddress& address);

}  // namespace verbline::detail::hw
