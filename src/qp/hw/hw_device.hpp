#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>
#include <verbline/task.hpp>

#include "ib/rdma_device.hpp"
#include "net/ip_address.hpp"
#include "qp/qp.hpp"

// What the layers above see of queue pairs on an RDMA device. This header includes nothing of
// rdma-core, so that absent.cpp can replace the rest of the folder.

namespace verbline::detail::hw {

using PrivateData = std::vector<std::byte>;

/// The options of a connect through rdma_cm, as in `RdmaCmOptions`.
struct CmConnectOptions {
  PrivateData data;
  PrivateData* rejection = nullptr;
  std::chrono::milliseconds resolve_timeout{};
};

/// A connection request that came through rdma_cm. Destroying it unanswered rejects the peer.
class CmRequest : NonMovable {
 public:
  virtual ~CmRequest() = default;

  virtual void reject(Bytes data) = 0;

  IpAddress remote_address;
  PrivateData private_data;
};

/// Listens for connection requests through rdma_cm.
class CmListener : public Counted {
 public:
  [[nodiscard]] virtual IpAddress address() const = 0;

  /// Waits for the oldest request. The task holds a reference to the listener.
  virtual Task<std::unique_ptr<CmRequest>> next() = 0;
};

/// The ways to connect a queue pair that is on an RDMA device.
class HwQpBase : public Qp {
 public:
  // `parameters` and `connect` need the worker lock.

  [[nodiscard]] virtual QueuePairParameters parameters() const = 0;
  virtual void connect(const QueuePairParameters& peer) = 0;

  // These connect through rdma_cm. Their tasks hold a reference to the queue pair.

  virtual Task<PrivateData> cm_connect(IpAddress server, CmConnectOptions options) = 0;
  virtual Task<> cm_accept(std::unique_ptr<CmRequest> request, PrivateData data) = 0;

 protected:
  using Qp::Qp;
};

/// A `Device` whose queue pairs are `HwQpBase`s. It opens the RDMA device on first use.
class HwDevice : public Device {
 public:
  using Device::Device;

  virtual Ref<CmListener> listen(const IpAddress& address) = 0;
};

Ref<HwDevice> make_hw_device(Loop& loop, const std::shared_ptr<ib::RdmaDevice>& device);

}  // namespace verbline::detail::hw
