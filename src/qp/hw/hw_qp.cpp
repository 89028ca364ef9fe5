#include "qp/hw/hw_qp.hpp"

#include <algorithm>
#include <utility>

#include "qp/hw/cm.hpp"
#include "util/errors.hpp"

// The life of a queue pair on a card: its making, its connecting and its end.

namespace verbline::detail::hw {
namespace {

RetryAttrs retry_attrs_of(const QueuePairOptions& options) noexcept {
  return {.retry_timeout = options.retry_timeout,
          .rnr_retries = options.rnr_retries,
          .rnr_delay = options.rnr_delay};
}

}  // namespace

Ref<HwQp> HwQp::create(IbvDevice& device, std::shared_ptr<Keys> keys,
                       const QueuePairOptions& options, const QpResources& resources) {
  constexpr unsigned remote_rights =
      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  const auto* shared = static_cast<HwRecvQueue*>(resources.shared_receives.get());
  std::optional<IbvQp::Extension> mlx5;
  if (device.port().offloads.is_mlx5 && (options.offloads || resources.dc)) {
    mlx5 = {.dc = resources.dc, .pipelining = options.signature_pipelining};
  }
  IbvQp pair(*device.ibv(),
             {.domain = keys->domain().get(),
              .send_completions = device.poller_for(resources.send_completions.get()).queue(),
              .receive_completions = device.poller_for(resources.receive_completions.get()).queue(),
              .shared_receives = shared != nullptr ? shared->shared_queue() : nullptr,
              .sends = options.send_capacity + extra_room,
              .receives = options.receive_capacity + awaited_room,
              .buffers = options.max_buffers,
              .max_inline = mlx5 ? options.max_inline
                                 : std::min(options.max_inline, device.port().max_inline),
              .remote_access = to_access_flags(options.remote_access) & remote_rights,
              .mlx5 = mlx5});
  if (resources.dc) {
    pair.start_dc(retry_attrs_of(options));
  }
  return Ref<HwQp>(*new HwQp(device, std::move(keys), std::move(pair), options, resources));
}

HwQp::HwQp(IbvDevice& device, std::shared_ptr<Keys> keys, IbvQp pair,
           const QueuePairOptions& options, const QpResources& resources)
    : HwQpBase(device, pair.number(), options, resources,
               resources.shared_receives
                   ? resources.shared_receives
                   : Ref<RecvQueue>(make_ref<HwRecvQueue>(device, keys, options.receive_capacity,
                                                          options.max_buffers))),
      keys_(std::move(keys)),
      send_poller_(&device.poller_for(resources.send_completions.get())),
      receive_poller_(&device.poller_for(resources.receive_completions.get())),
      pair_(std::move(pair)),
      depth_(options.send_capacity + awaited_room) {
  if (options.offloads && device.port().offloads.is_mlx5) {
    mlx5_ = std::make_unique<Mlx5Poster>(*pair_, keys_, dc() && dc()->streams);
  }
  send_poller_->enlarge(max_due());
  receive_poller_->add_receives(inbox().number(), inbox().depth());
  if (!shares_receives()) {
    inbox().serve(this);
  }
  device.demux().add(number(), *this);
  device.add(*this);
  if (dc()) {
    on_connected();
  }
}

QueuePairParameters HwQp::parameters() const {
  if (!pair_) {
    throw make_error(Errc::closed, "the queue pair was destroyed");
  }
  return pair_->parameters(psn());
}

void HwQp::connect(const QueuePairParameters& peer) {
  check_unconnected();
  try {
    pair_->connect(peer, psn(), retry_attrs_of(options()));
  } catch (const Error& error) {
    throw describe("connect", error);
  }
  end_cm("the queue pair was connected in another way");
  on_connected();
}

void HwQp::connect(IbvQp::Step to_receive, IbvQp::Step to_send) {
  check_unconnected();
  pair_->connect(to_receive, to_send, retry_attrs_of(options()));
  on_connected();
}

void HwQp::on_connected() noexcept {
  state_ = QueuePairState::ready_to_send;
  transport_ = card().transport();
  flush_state_.connected = true;
  if (shares_receives()) {
    // Any message may complete here.
    ++receives_out_.all;
    ++receive_poller_->outstanding.all;
    receive_poller_->wake();
  }
}

Task<PrivateData> HwQp::call(IpAddress listener, CmCall how) {
  return call_by_cm(Ref(*this), listener, std::move(how));
}

Task<> HwQp::answer(std::unique_ptr<CmRequest> request, PrivateData data) {
  return answer_by_cm(Ref(*this), std::move(request), std::move(data));
}

void HwQp::adopt(std::shared_ptr<CmId> id) {
  check_unconnected();
  end_cm("the queue pair began another attempt");
  cm_ = std::move(id);
}

void HwQp::end_cm(const char* why) noexcept {
  if (cm_ != nullptr) {
    std::exchange(cm_, nullptr)->close(why);
  }
}

void HwQp::reset() {
  drop_all("it was reset");
  end_cm("the queue pair was reset");
  if (inbox().is_destroyed()) {
    // The card still holds the receives that were dropped.
    throw describe("reset", Error(Errc::closed, "its shared receive queue was destroyed"));
  }
  try {
    pair_->initialise();
    if (dc()) {
      pair_->start_dc(retry_attrs_of(options()));
    }
  } catch (const Error& error) {
    throw describe("reset", make_error(Errc::unsupported,
                                       "{} cannot use a queue pair again, so make another ({})",
                                       card().port().device, error.what()));
  }
  Qp::reset();
  flush_state_ = {};
  if (!shares_receives()) {
    inbox().serve(this);
  }
  if (dc()) {
    streams_in_error_.clear();
    on_connected();
  }
}

void HwQp::on_destroyed() noexcept {
  end_cm("the queue pair was destroyed");
  keys_->unbind_all_of(number());
  card().demux().remove(number());
  send_poller_->trim(max_due());
  mlx5_.reset();
  pair_.reset();
  receive_poller_->remove_receives(inbox().number(), inbox().depth());
  staging_key_.reset();
}

}  // namespace verbline::detail::hw
