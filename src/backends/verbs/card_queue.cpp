#include "backends/verbs/card_queue.hpp"

#include <algorithm>
#include <utility>

#include "backends/verbs/cm.hpp"
#include "base/errors.hpp"

// The life of a queue pair on a card: its making, its connecting and its end.

namespace verbline::detail::verbs {
namespace {

Persistence persistence_of(const QueuePairOptions& options) noexcept {
  return {.retry_timeout = options.retry_timeout,
          .rnr_retries = options.rnr_retries,
          .rnr_delay = options.rnr_delay};
}

}  // namespace

Ref<CardQueue> CardQueue::create(CardDevice& device, std::shared_ptr<Keys> keys,
                                 const QueuePairOptions& options, const Attachments& attachments) {
  constexpr unsigned remote_rights =
      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  const auto* shared = static_cast<CardReceives*>(attachments.shared_receives.get());
  std::optional<RcPair::Extension> mlx5;
  if (device.port().offloads.is_mlx5 && (options.offloads || attachments.dc)) {
    mlx5 = {.dc = attachments.dc, .pipelining = options.signature_pipelining};
  }
  RcPair pair(
      *device.adapter(),
      {.domain = keys->domain().get(),
       .send_completions = device.pump_for(attachments.send_completions.get()).queue(),
       .receive_completions = device.pump_for(attachments.receive_completions.get()).queue(),
       .shared_receives = shared != nullptr ? shared->shared_queue() : nullptr,
       .sends = options.send_capacity + extra_room,
       .receives = options.receive_capacity + awaited_room,
       .buffers = options.max_buffers,
       .max_inline =
           mlx5 ? options.max_inline : std::min(options.max_inline, device.port().max_inline),
       .remote_access = to_access_flags(options.remote_access) & remote_rights,
       .mlx5 = mlx5});
  if (attachments.dc) {
    pair.start_dc(persistence_of(options));
  }
  return Ref<CardQueue>(
      *new CardQueue(device, std::move(keys), std::move(pair), options, attachments));
}

CardQueue::CardQueue(CardDevice& device, std::shared_ptr<Keys> keys, RcPair pair,
                     const QueuePairOptions& options, const Attachments& attachments)
    : CardPair(device, pair.number(), options, attachments,
               attachments.shared_receives
                   ? attachments.shared_receives
                   : Ref<Receives>(make_ref<CardReceives>(device, keys, options.receive_capacity,
                                                          options.max_buffers))),
      keys_(std::move(keys)),
      send_pump_(&device.pump_for(attachments.send_completions.get())),
      receive_pump_(&device.pump_for(attachments.receive_completions.get())),
      pair_(std::move(pair)),
      depth_(options.send_capacity + awaited_room) {
  if (options.offloads && device.port().offloads.is_mlx5) {
    mlx5_ = std::make_unique<Mlx5Poster>(*pair_, keys_, dc() && dc()->streams);
  }
  send_pump_->enlarge(most_due());
  receive_pump_->add_receives(inbox().number(), inbox().depth());
  if (!shares_receives()) {
    inbox().serve(this);
  }
  device.dispatcher().add(number(), *this);
  device.add(*this);
  if (dc()) {
    on_connected();
  }
}

QueuePairParameters CardQueue::parameters() const {
  if (!pair_) {
    throw make_error(Errc::closed, "the queue pair was destroyed");
  }
  return pair_->parameters(psn());
}

void CardQueue::connect(const QueuePairParameters& peer) {
  check_unconnected();
  try {
    pair_->connect(peer, psn(), persistence_of(options()));
  } catch (const Error& error) {
    throw describe("connect", error);
  }
  end_cm("the queue pair was connected in another way");
  on_connected();
}

void CardQueue::connect(RcPair::Step to_receive, RcPair::Step to_send) {
  check_unconnected();
  pair_->connect(to_receive, to_send, persistence_of(options()));
  on_connected();
}

void CardQueue::on_connected() noexcept {
  state_ = QueuePairState::ready_to_send;
  transport_ = Transport::verbs;
  course_.connected = true;
  if (shares_receives()) {
    // Any message may complete here.
    ++receives_out_.all;
    ++receive_pump_->outstanding.all;
    receive_pump_->wake();
  }
}

Task<PrivateData> CardQueue::call(IpAddress listener, CmCall how) {
  return call_by_cm(Ref(*this), listener, std::move(how));
}

Task<> CardQueue::answer(std::unique_ptr<CmRequest> request, PrivateData data) {
  return answer_by_cm(Ref(*this), std::move(request), std::move(data));
}

void CardQueue::adopt(std::shared_ptr<CmId> id) {
  check_unconnected();
  end_cm("the queue pair began another attempt");
  cm_ = std::move(id);
}

void CardQueue::end_cm(const char* why) noexcept {
  if (cm_ != nullptr) {
    std::exchange(cm_, nullptr)->close(why);
  }
}

void CardQueue::reset() {
  drop_all("it was reset");
  end_cm("the queue pair was reset");
  if (inbox().is_destroyed()) {
    // The card still holds the receives that were dropped.
    throw describe("reset", Error(Errc::closed, "its shared receive queue was destroyed"));
  }
  try {
    pair_->initialise();
    if (dc()) {
      pair_->start_dc(persistence_of(options()));
    }
  } catch (const Error& error) {
    throw describe("reset", make_error(Errc::unsupported,
                                       "{} cannot use a queue pair again, so make another ({})",
                                       card().port().device, error.what()));
  }
  Queue::reset();
  course_ = {};
  if (!shares_receives()) {
    inbox().serve(this);
  }
  if (dc()) {
    streams_in_error_.clear();
    on_connected();
  }
}

void CardQueue::on_destroyed() noexcept {
  end_cm("the queue pair was destroyed");
  keys_->unbind_all_of(number());
  card().dispatcher().remove(number());
  send_pump_->shrink(most_due());
  mlx5_.reset();
  pair_.reset();
  receive_pump_->remove_receives(inbox().number(), inbox().depth());
  staging_key_.reset();
}

}  // namespace verbline::detail::verbs
