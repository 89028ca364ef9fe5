#include "qp/hw/hw_qp.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>
#include <utility>

namespace verbline::detail::hw {
namespace {

/// A device flushes a QP within microseconds. This only bounds the wait for a failed device.
constexpr std::chrono::seconds max_flush_wait(1);

ib::RetryAttrs retry_attrs_of(const QueuePairOptions& options) noexcept {
  return {.retry_timeout = options.retry_timeout,
          .rnr_retries = options.rnr_retries,
          .rnr_delay = options.rnr_delay};
}

ib::Mlx5QpAttrs mlx5_attrs_of(const QueuePairOptions& options, const std::optional<DcRole>& dc) {
  ib::Mlx5QpAttrs attrs{.has_offloads = options.offloads || dc,
                        .signature_pipelining = options.signature_pipelining};
  if (dc) {
    attrs.type = dc->key ? ib::Mlx5QpAttrs::Type::dct : ib::Mlx5QpAttrs::Type::dci;
    attrs.dct_access_key = dc->key.value_or(0);
    attrs.dci_streams = dc->streams;
  }
  return attrs;
}

ib::QpInitAttrs init_attrs_of(IbvDevice& device, const QueuePairOptions& options,
                              const QpResources& resources) {
  constexpr unsigned remote_rights =
      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  const ib::Port& port = device.port();
  const auto* shared = static_cast<HwRecvQueue*>(resources.shared_receives.get());
  std::optional<ib::Mlx5QpAttrs> mlx5;
  if (port.offloads.is_mlx5) {
    mlx5 = mlx5_attrs_of(options, resources.dc);
  }
  return {.send_cq = device.poller_for(resources.send_completions.get()).cq(),
          .recv_cq = device.poller_for(resources.receive_completions.get()).cq(),
          .srq = shared != nullptr ? shared->srq() : nullptr,
          .max_recv_wr = options.receive_capacity + awaited_slots,
          // A buffer of 2 GiB takes two entries.
          .max_sge = std::min(std::max(options.max_buffers, 2U), port.max_sge),
          .max_inline = mlx5 && mlx5->has_offloads ? options.max_inline
                                                   : std::min(options.max_inline, port.max_inline),
          .remote_access = ib::to_access_flags(options.remote_access) & remote_rights,
          .mlx5 = mlx5};
}

/// How many requests fit in a send queue depends on the size of their WQEs, which no device
/// reports. So if the device refuses `capacity`, the capacity for the error is found by trying.
ib::IbvQp create_with_capacity(const ib::Pd& pd, ib::QpInitAttrs attrs, std::uint32_t capacity) {
  const auto create = [&](std::uint32_t tried) {
    attrs.max_send_wr = tried + HwQp::extra_send_slots;
    return ib::IbvQp(pd, attrs);
  };
  const std::uint32_t limit = HwQp::max_capacity(pd.port());
  try {
    if (capacity <= limit) {
      return create(capacity);
    }
  } catch (const Error& error) {
    if (error.code() != std::errc::invalid_argument) {
      throw;
    }
  }
  // This throws the device's error if the capacity is not the cause.
  create(1);
  std::uint32_t fits = 1;
  for (std::uint32_t refused = std::min(capacity, limit + 1); refused > fits + 1;) {
    const std::uint32_t middle = std::midpoint(fits, refused);
    try {
      create(middle);
      fits = middle;
    } catch (const Error&) {
      refused = middle;
    }
  }
  throw make_error(Errc::invalid_argument,
                   "send_capacity is {}, and the most on {} is {} with this max_inline, "
                   "max_buffers and offloads",
                   capacity, pd.port().device, fits);
}

}  // namespace

// Creating and connecting

Ref<HwQp> HwQp::create(IbvDevice& device, std::shared_ptr<HwKeyTable> keys,
                       const QueuePairOptions& options, const QpResources& resources) {
  if (resources.dc && resources.dc->key) {
    static_cast<HwRecvQueue&>(*resources.shared_receives).prepare_to_empty();
  }
  ib::IbvQp ibv_qp = create_with_capacity(keys->pd(), init_attrs_of(device, options, resources),
                                          options.send_capacity);
  if (resources.dc) {
    ibv_qp.start_dc(retry_attrs_of(options));
  }
  return Ref<HwQp>(*new HwQp(device, std::move(keys), std::move(ibv_qp), options, resources));
}

HwQp::HwQp(IbvDevice& device, std::shared_ptr<HwKeyTable> keys, ib::IbvQp ibv_qp,
           const QueuePairOptions& options, const QpResources& resources)
    : HwQpBase(device, ibv_qp.number(), options, resources,
               resources.shared_receives
                   ? resources.shared_receives
                   : Ref<RecvQueue>(make_ref<HwRecvQueue>(device, keys, options.receive_capacity,
                                                          options.max_buffers))),
      keys_(std::move(keys)),
      ibv_qp_(std::move(ibv_qp)),
      requester_(*this, ibv_qp_, keys_, device.poller_for(resources.send_completions.get()),
                 options.send_capacity + awaited_slots),
      responder_(*this, ibv_qp_, *keys_, device.poller_for(resources.receive_completions.get())) {
  device.demux().add(number(), *this);
  device.add(*this);
  if (dc()) {
    on_connected();
  }
}

QueuePairParameters HwQp::parameters() const {
  if (ibv_qp_.get() == nullptr) {
    throw make_error(Errc::closed, "the queue pair was destroyed");
  }
  return ibv_qp_.parameters(psn());
}

void HwQp::connect(const QueuePairParameters& peer) {
  check_unconnected();
  try {
    ibv_qp_.connect(peer, psn(), retry_attrs_of(options()));
  } catch (const Error& error) {
    throw describe("connect", error);
  }
  cm_.close("the queue pair was connected in another way");
  on_connected();
}

void HwQp::connect(const ib::CmQpAttrs& attrs) {
  check_unconnected();
  ibv_qp_.initialise(attrs.pkey_index);
  ibv_qp_.connect(attrs.to_rtr, attrs.to_rts, retry_attrs_of(options()));
  on_connected();
}

Task<PrivateData> HwQp::cm_connect(IpAddress server, CmConnectOptions options) {
  return cm_.connect(Ref(*this), server, std::move(options));
}

Task<> HwQp::cm_accept(std::unique_ptr<CmRequest> request, PrivateData data) {
  return cm_.accept(Ref(*this), std::move(request), std::move(data));
}

void HwQp::on_connected() noexcept {
  state_ = QueuePairState::ready_to_send;
  transport_ = ibv_device().transport();
  lifecycle_.is_connected = true;
  responder_.on_connected();
}

// Completions and events

void HwQp::on_completion(const ibv_wc& completion) {
  if (lifecycle_.is_halted) [[unlikely]] {
    return;
  }
  ib::is_receive(completion) ? responder_.on_completion(completion)
                             : requester_.on_completion(completion);
  // A flush CQE means that the QP is in ERR, except that a DC initiator also flushes the WQEs of a
  // single stream.
  if (completion.status == IBV_WC_WR_FLUSH_ERR && (!dc() || requester_.has_failed())) [[unlikely]] {
    on_device_error();
  }
}

void HwQp::on_async_event(ibv_event_type event) {
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED) {
    responder_.on_last_wqe_reached();
  } else if (event == IBV_EVENT_QP_ACCESS_ERR) {
    device().report(AsyncEvent::Kind::access_error, number());
  } else if (event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_DEVICE_FATAL) {
    device().report(AsyncEvent::Kind::queue_pair_fatal, number());
  } else if (event == IBV_EVENT_SQ_DRAINED && state_ == QueuePairState::ready_to_send) {
    // The driver reads the signature error from the CQ, so poll before the program hears of it.
    drain_cqs();
    requester_.on_sq_drained();
    note_drained();
  }
  // The event may be from before a reset, or concern a CQ or an SRQ that this QP does not use.
  if (state_ == QueuePairState::error || !ibv_qp_.is_in_error()) {
    return;
  }
  if (event == IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_QP_REQ_ERR) {
    enter_error(
        fmt::format("it refused the peer's request with {}",
                    to_string(event == IBV_EVENT_QP_ACCESS_ERR ? Status::remote_access_error
                                                               : Status::remote_invalid_request)));
  } else {
    on_device_error();
  }
}

void HwQp::on_completions_lost(const ib::CqPoller& cq) {
  if (&cq == &requester_.cq() || &cq == &responder_.cq()) {
    device().report(AsyncEvent::Kind::queue_pair_fatal, number());
    enter_error("polling its completion queue failed, so completions may be lost");
  }
}

void HwQp::drain_cqs() {
  requester_.cq().drain();
  responder_.cq().drain();
}

void HwQp::refresh() {
  if (state_ == QueuePairState::ready_to_send) {
    drain_cqs();
  }
  if (options().signature_pipelining) {
    read_async_events();
  }
  if (state_ == QueuePairState::ready_to_send && ibv_qp_.is_in_error()) {
    on_device_error();
  }
}

// Errors, resetting and destroying

void HwQp::on_device_error() {
  if (state_ == QueuePairState::error || std::exchange(lifecycle_.has_seen_error, true)) {
    return;
  }
  // A CQE in the other CQ, or an asynchronous event, may give a more precise cause.
  drain_cqs();
  read_async_events();
  enter_error("the device put it into error, as it does when it refuses the peer's request");
}

void HwQp::halt() {
  if (is_dc_target()) {
    destroy_target();
  } else {
    if (lifecycle_.is_connected && !ibv_qp_.is_inherited()) {
      ibv_qp_.set_error();
      wait_for_flush();
    }
    ibv_qp_.reset();
  }
  drain_cqs();
  lifecycle_.is_halted = true;
  requester_.on_halted();
  responder_.on_halted();
}

// A DC target has no state in which it refuses requests, so it is destroyed. The driver then
// discards its CQEs, so no message may find a receive between the last poll and that moment.
void HwQp::destroy_target() {
  const auto destroy = [this] { ibv_qp_.destroy(); };
  const auto poll = [this] {
    // The device does not list a CQ whose handle has been destroyed.
    drain_cqs();
    ibv_device().drain_cqs();
  };
  ibv_qp_.is_inherited() ? destroy()
                         : static_cast<HwRecvQueue&>(receives()).while_empty(poll, destroy);
}

void HwQp::wait_for_flush() {
  requester_.begin_flush();
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < max_flush_wait; waited = Clock::now() - start) {
    if (shares_receives()) {
      read_async_events();
    }
    drain_cqs();
    if (responder_.is_flushed(waited) && requester_.is_flushed()) {
      return;
    }
    std::this_thread::yield();
  }
}

void HwQp::reset() {
  drop_all("it was reset");
  cm_.close("the queue pair was reset");
  if (receives().is_destroyed()) {
    // The SRQ on the device still holds the receives that were dropped with its handle.
    throw describe("reset", Error(Errc::closed, "its shared receive queue was destroyed"));
  }
  try {
    ibv_qp_.initialise();
    if (dc()) {
      ibv_qp_.start_dc(retry_attrs_of(options()));
    }
  } catch (const Error& error) {
    throw describe("reset", make_error(Errc::unsupported,
                                       "{} cannot use a queue pair again, so make another ({})",
                                       ibv_device().port().device, error.what()));
  }
  Qp::reset();
  lifecycle_ = {};
  requester_.reset();
  responder_.reset();
  if (dc()) {
    on_connected();
  }
}

void HwQp::reset_stream(std::uint16_t id) {
  if (!requester_.is_stream_in_error(id)) {
    throw stream_not_in_error(id);
  }
  requester_.reset_stream(id);
}

void HwQp::on_destroyed() noexcept {
  cm_.close("the queue pair was destroyed");
  keys_->windows().unbind_from_qp(number());
  ibv_device().demux().remove(number());
  ibv_qp_.destroy();
  requester_.release_resources();
  responder_.release_resources();
}

}  // namespace verbline::detail::hw
