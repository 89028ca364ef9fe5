#include "qp/hw/cm_connection.hpp"

#include <algorithm>
#include <utility>

#include "qp/hw/hw_qp.hpp"

namespace verbline::detail::hw {
namespace {

/// The result points into `data`.
rdma_conn_param conn_params(const HwQp& qp, Bytes data, std::size_t max_data) {
  const auto read_depth = static_cast<std::uint8_t>(qp.ibv_device().port().read_depth);
  return {.private_data = data.data(),
          .private_data_len = ib::checked_private_data_size(data, max_data),
          .responder_resources = read_depth,
          .initiator_depth = read_depth,
          .flow_control = 1,
          .retry_count = 7,
          .rnr_retry_count = qp.options().rnr_retries,
          .srq = static_cast<std::uint8_t>(qp.shares_receives()),
          .qp_num = qp.number()};
}

class IncomingRequest final : public CmRequest {
 public:
  IncomingRequest(IbvDevice& owner, ib::CmId::Request request)
      : device(owner), id(std::move(request.id)) {
    remote_address = id->peer_address();
    private_data = std::move(request.private_data);
  }

  ~IncomingRequest() override {
    const WorkerGuard locked(device->loop());
    id.reset();
  }

  void reject(Bytes data) override {
    const WorkerGuard locked(device->loop());
    id->reject(data);
  }

  Ref<IbvDevice> device;
  std::unique_ptr<ib::CmId> id;
};

class IbvCmListener final : public CmListener {
 public:
  IbvCmListener(IbvDevice& device, const IpAddress& address)
      : device_(device), id_(device.loop(), device.cm_ids()), address_(id_.listen(address)) {}

  [[nodiscard]] IpAddress address() const override { return address_; }
  Task<std::unique_ptr<CmRequest>> next() override { return next_request(Ref(*this)); }

  void disown() noexcept override {
    const WorkerGuard locked(device_->loop());
    id_.close("the listener was destroyed");
  }

 private:
  static Task<std::unique_ptr<CmRequest>> next_request(Ref<IbvCmListener> self) {
    ib::CmId::Request request = co_await self->id_.next_request();
    co_return std::make_unique<IncomingRequest>(*self->device_, std::move(request));
  }

  Ref<IbvDevice> device_;
  ib::CmId id_;
  IpAddress address_;
};

}  // namespace

/// One attempt to connect. Unless `succeed` is called, its destructor closes the id, and puts the
/// QP into error if the QP has already been moved to RTS.
class CmConnection::Attempt : NonMovable {
 public:
  /// Takes the id of `request`, or creates an id if `request` is null.
  Attempt(CmConnection& connection, HwQp& qp, IncomingRequest* request) : qp_(&qp) {
    const WorkerGuard locked(qp.loop());
    qp.check_unconnected();
    id_ = request != nullptr ? std::move(request->id)
                             : std::make_unique<ib::CmId>(qp.loop(), qp.ibv_device().cm_ids());
    connection.close("the queue pair began another attempt");
    connection.id_ = id_;
  }

  ~Attempt() {
    const WorkerGuard locked(qp_->loop());
    if (!succeeded_) {
      // If the id is closed, the QP has left this attempt, and may be connected in another way.
      if (id_->is_open() && qp_->state() == QueuePairState::ready_to_send) {
        qp_->enter_error("connecting through rdma_cm failed part-way");
      }
      id_->close("the attempt was given up");
    }
    id_.reset();
  }

  [[nodiscard]] ib::CmId& id() const noexcept { return *id_; }

  void succeed() {
    const WorkerGuard locked(qp_->loop());
    // The QP closes the id before the QP is destroyed.
    id_->on_connection_lost([qp = qp_](ib::CmId::Loss loss) {
      if (loss == ib::CmId::Loss::peer_disconnected) {
        qp->device().report(AsyncEvent::Kind::disconnected, qp->number());
        qp->enter_error("its peer has disconnected");
      } else {
        qp->enter_error("its device has been removed");
      }
    });
    succeeded_ = true;
  }

 private:
  HwQp* qp_;
  std::shared_ptr<ib::CmId> id_;
  bool succeeded_ = false;
};

Task<PrivateData> CmConnection::connect(Ref<HwQp> qp, IpAddress server, CmConnectOptions options) {
  const rdma_conn_param params = conn_params(*qp, options.data, ib::max_request_data);
  Attempt attempt(*this, *qp, nullptr);
  ib::CmId& id = attempt.id();
  co_await id.resolve(server, qp->ibv_device().port(), options.resolve_timeout);
  Task<PrivateData> response = id.connect(params, options.rejection);
  PrivateData reply = co_await std::move(response);
  const WorkerGuard locked(qp->loop());
  qp->connect(id.qp_attrs());
  id.establish();
  attempt.succeed();
  co_return reply;
}

Task<> CmConnection::accept(Ref<HwQp> qp, std::unique_ptr<CmRequest> request, PrivateData data) {
  auto& incoming = static_cast<IncomingRequest&>(*request);
  if (incoming.device.get() != &qp->ibv_device()) {
    throw make_error(Errc::invalid_argument, "the queue pair is another worker's");
  }
  rdma_conn_param params = conn_params(*qp, data, ib::max_reply_data);
  incoming.id->check_port(qp->ibv_device().port());
  Attempt attempt(*this, *qp, &incoming);
  {
    const WorkerGuard locked(qp->loop());
    const ib::CmQpAttrs attrs = attempt.id().qp_attrs();
    qp->connect(attrs);
    // Neither read depth may exceed what the client has offered.
    params.responder_resources =
        std::min(params.responder_resources, attrs.to_rtr.attrs.max_dest_rd_atomic);
    params.initiator_depth = std::min(params.initiator_depth, attrs.to_rts.attrs.max_rd_atomic);
    attempt.id().accept(params);
  }
  co_await attempt.id().wait_until_established();
  attempt.succeed();
}

void CmConnection::close(const char* why) noexcept {
  if (id_ != nullptr) {
    std::exchange(id_, nullptr)->close(why);
  }
}

Ref<CmListener> make_cm_listener(IbvDevice& device, const IpAddress& address) {
  return Ref<CmListener>(make_ref<IbvCmListener>(device, address));
}

}  // namespace verbline::detail::hw
