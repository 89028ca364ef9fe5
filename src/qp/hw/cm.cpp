#include "qp/hw/cm.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "qp/hw/hw_qp.hpp"
#include "util/errors.hpp"

namespace verbline::detail::hw {
namespace {

constexpr int recv_in_place = 1024;

// What InfiniBand's messages have room for, beside rdma_cm's own header.
constexpr std::size_t max_request = 56;
constexpr std::size_t max_reply = 196;
constexpr std::size_t max_rejection = 148;

/// The reason of a rejection that comes from a program, not from its kernel.
constexpr int consumer_defined = 28;

std::uint8_t checked_size(Bytes data, std::size_t most) {
  if (data.size() > most) {
    throw make_error(Errc::invalid_argument, "the private data has {} bytes, and the most is {}",
                     data.size(), most);
  }
  return static_cast<std::uint8_t>(data.size());
}

void check(int result, const char* function) {
  if (result != 0) {
    throw system_error(function);
  }
}

Error failure_of(const CmId::Event& event) {
  if (event.type != RDMA_CM_EVENT_REJECTED) {
    return make_error(Errc::unreachable, "{}{}", rdma_event_str(event.type),
                      event.status < 0 ? ": " + errno_text(-event.status) : "");
  }
  if (event.status != consumer_defined) {
    return make_error(Errc::unreachable, "nobody listens there, or the peer gave up (reason {})",
                      event.status);
  }
  // It is padded with zeros.
  const std::string_view text = text_of(event.data);
  const std::string_view reason = text.substr(0, text.find_last_not_of('\0') + 1);
  return make_error(Errc::rejected, "the peer rejected the connection{}{}",
                    reason.empty() ? "" : ": ", printable(reason));
}

Task<PrivateData> expect(CmId& id, rdma_cm_event_type type, PrivateData* rejection = nullptr) {
  CmId::Event event = co_await id.next();
  if (event.type != type) {
    if (rejection != nullptr) {
      *rejection = event.data;
    }
    throw failure_of(event);
  }
  co_return std::move(event.data);
}

void check_same_port(const rdma_cm_id& id, const Port& port) {
  const char* device = ibv_get_device_name(id.verbs->device);
  if (port.device != device || port.number != id.port_num) {
    throw make_error(Errc::unreachable,
                     "the way to the peer leads through {}:{}, and the queue pair is on {}; see "
                     "VERBLINE_VERBS_DEVICE",
                     device, id.port_num, port.name());
  }
}

IbvQp::Step step_to(rdma_cm_id* id, ibv_qp_state state) {
  IbvQp::Step step;
  step.attributes.qp_state = state;
  check(rdma_init_qp_attr(id, &step.attributes, &step.mask), "rdma_init_qp_attr");
  return step;
}

/// Connects the queue pair as rdma_cm has agreed, and gives how many reads it may have out.
std::uint8_t connect_as_agreed(HwQp& queue, rdma_cm_id* id) {
  queue.check_unconnected();
  queue.pair().initialise(step_to(id, IBV_QPS_INIT).attributes.pkey_index);
  const IbvQp::Step to_send = step_to(id, IBV_QPS_RTS);
  queue.connect(step_to(id, IBV_QPS_RTR), to_send);
  return to_send.attributes.max_rd_atomic;
}

rdma_conn_param terms_of(const HwQp& queue, Bytes data, std::size_t most) {
  const auto read_depth = static_cast<std::uint8_t>(queue.card().port().read_depth);
  return {.private_data = data.data(),
          .private_data_len = checked_size(data, most),
          .responder_resources = read_depth,
          .initiator_depth = read_depth,
          .flow_control = 1,
          .retry_count = 7,
          .rnr_retry_count = queue.options().rnr_retries,
          .srq = static_cast<std::uint8_t>(queue.shares_receives()),
          .qp_num = queue.number()};
}

/// Ends an attempt that has not succeeded. A queue pair that was connected on the way is in error.
class Attempt : NonMovable {
 public:
  Attempt(HwQp& queue, std::unique_ptr<CmId>& given) : queue_(&queue) {
    const WorkerGuard locked(queue.loop());
    queue.check_unconnected();
    id_ = given != nullptr ? std::move(given) : std::make_unique<CmId>(queue.card(), nullptr);
    queue.adopt(id_);
  }

  ~Attempt() {
    const WorkerGuard locked(queue_->loop());
    if (!succeeded_) {
      // One that is closed has been let go of by the queue pair.
      if (id_->linked() && queue_->state() == QueuePairState::ready_to_send) {
        queue_->enter_error("connecting through rdma_cm failed part-way");
      }
      id_->close("the attempt was given up");
    }
    id_.reset();
  }

  [[nodiscard]] CmId& id() const noexcept { return *id_; }

  void succeed() {
    const WorkerGuard locked(queue_->loop());
    id_->report_to(queue_->number());
    succeeded_ = true;
  }

 private:
  HwQp* queue_;
  std::shared_ptr<CmId> id_;
  bool succeeded_ = false;
};

class Caller final : public CmRequest {
 public:
  Caller(IbvDevice& of, CmId::Event event) : device(of), id(std::move(event.caller)) {
    remote_address = IpAddress::from(*rdma_get_peer_addr(id->get()));
    private_data = std::move(event.data);
  }

  ~Caller() override {
    const WorkerGuard locked(device->loop());
    id.reset();
  }

  void reject(Bytes data) override {
    const std::uint8_t size = checked_size(data, max_rejection);
    const WorkerGuard locked(device->loop());
    // It fails if the peer has given up, which is as good.
    if (id->linked()) {
      rdma_reject(id->get(), data.data(), size);
    }
  }

  Ref<IbvDevice> device;
  std::unique_ptr<CmId> id;
};

class ListenerImpl final : public CmListener {
 public:
  ListenerImpl(IbvDevice& device, const IpAddress& address)
      : device_(device), id_(device, nullptr) {
    sockaddr_storage storage{};
    address.store(storage);
    const StdioGuard guard;
    check(rdma_bind_addr(id_.get(), reinterpret_cast<sockaddr*>(&storage)), "rdma_bind_addr");
    check(rdma_listen(id_.get(), recv_in_place), "rdma_listen");
    address_ = IpAddress::from(*rdma_get_local_addr(id_.get()));
  }

  [[nodiscard]] IpAddress address() const override { return address_; }
  Task<std::unique_ptr<CmRequest>> next() override { return next_of(Ref(*this)); }

  void disown() noexcept override {
    const WorkerGuard locked(device_->loop());
    id_.close("the listener was destroyed");
  }

 private:
  static Task<std::unique_ptr<CmRequest>> next_of(Ref<ListenerImpl> self) {
    CmId::Event event = co_await self->id_.next();
    if (event.caller == nullptr) {
      throw make_error(Errc::closed, "the listener has ended: {}", rdma_event_str(event.type));
    }
    co_return std::make_unique<Caller>(*self->device_, std::move(event));
  }

  Ref<IbvDevice> device_;
  CmId id_;
  IpAddress address_;
};

}  // namespace

Ref<CmListener> listen_by_cm(IbvDevice& device, const IpAddress& address) {
  return Ref<CmListener>(make_ref<ListenerImpl>(device, address));
}

Task<PrivateData> call_by_cm(Ref<HwQp> queue, IpAddress listener, CmCall how) {
  rdma_conn_param policy = terms_of(*queue, how.data, max_request);
  const auto timeout = static_cast<int>(how.resolve_timeout.count());
  std::unique_ptr<CmId> none;
  Attempt attempt(*queue, none);
  CmId& id = attempt.id();
  sockaddr_storage storage{};
  listener.store(storage);
  check(rdma_resolve_addr(id.get(), nullptr, reinterpret_cast<sockaddr*>(&storage), timeout),
        "rdma_resolve_addr");
  co_await expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
  check_same_port(*id.get(), queue->card().port());
  if (std::uint8_t service = queue->card().port().traffic_class; service != 0) {
    check(rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, sizeof service),
          "rdma_set_option");
  }
  check(rdma_resolve_route(id.get(), timeout), "rdma_resolve_route");
  co_await expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
  check(rdma_connect(id.get(), &policy), "rdma_connect");
  PrivateData reply = co_await expect(id, RDMA_CM_EVENT_CONNECT_RESPONSE, how.rejection);
  const WorkerGuard locked(queue->loop());
  connect_as_agreed(*queue, id.get());
  check(rdma_establish(id.get()), "rdma_establish");
  attempt.succeed();
  co_return reply;
}

Task<> answer_by_cm(Ref<HwQp> queue, std::unique_ptr<CmRequest> request, PrivateData data) {
  auto& caller = static_cast<Caller&>(*request);
  if (caller.device.get() != &queue->card()) {
    throw make_error(Errc::invalid_argument, "the queue pair is another worker's");
  }
  rdma_conn_param policy = terms_of(*queue, data, max_reply);
  check_same_port(*caller.id->get(), queue->card().port());
  Attempt attempt(*queue, caller.id);
  {
    const WorkerGuard locked(queue->loop());
    rdma_cm_id* id = attempt.id().get();
    // Neither may exceed what the caller has offered.
    policy.responder_resources = std::min(policy.responder_resources,
                                          step_to(id, IBV_QPS_RTR).attributes.max_dest_rd_atomic);
    policy.initiator_depth = std::min(policy.initiator_depth, connect_as_agreed(*queue, id));
    check(rdma_accept(id, &policy), "rdma_accept");
  }
  co_await expect(attempt.id(), RDMA_CM_EVENT_ESTABLISHED);
  attempt.succeed();
}

}  // namespace verbline::detail::hw
