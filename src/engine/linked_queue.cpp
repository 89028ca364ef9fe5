#include "engine/linked_queue.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {
namespace {

/// Callers that are not the peer, or not yet, each hold a link. The oldest makes way.
constexpr std::size_t most_responders = 8;

constexpr std::uint8_t retry_for_ever = 7;

}  // namespace

LinkedQueue::LinkedQueue(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
                         const Attachments& attachments)
    : Queue(device, device.free_queue_number(), options, attachments,
            attachments.shared_receives
                ? attachments.shared_receives
                : Ref<Receives>(make_ref<LinkedReceives>(device, domain, options.receive_capacity,
                                                         options.max_buffers))),
      device_(&device),
      domain_(domain),
      patience_(device.loop(), *this) {
  device.add(*this);
}

const Secret& LinkedQueue::open(bool raw) {
  if (raw) {
    pass_.raw_psn = psn();
  }
  device_->set_pass(number(), pass_);
  return pass_.secret;
}

std::stop_token LinkedQueue::connect(std::uint32_t peer_number, std::uint32_t peer_psn) {
  check_unconnected();
  dialling_ = std::stop_source();
  state_ = QueuePairState::ready_to_send;
  peer_ = engine::identity(peer_number, peer_psn);
  for (const Ref<Responder>& responder : responders_) {
    responder->distrust_backlog();
    responder->resume();
  }
  return dialling_.get_token();
}

void LinkedQueue::attach_requester(Wire wire) {
  try {
    requester_ = make_ref<Requester>(loop(), wire, *this);
  } catch (const Error& error) {
    lose_requester(error);
    return;
  }
  transport_ = requester_->traits().transport;
  stop_waiting();
  if (state_ == QueuePairState::error) {
    requester_->halt();
  }
  advance();
}

void LinkedQueue::lose_requester(const Error& cause) {
  unreachable_ = fmt::format("the peer cannot be reached: {}", cause.what());
  if (requester_) {
    note_disconnected();
  }
  drop_requester();
  if (sends().oldest_out() != nullptr) {
    fail_oldest(Status::retries_exceeded);
  }
  advance();
}

void LinkedQueue::attach_responder(Wire wire) {
  if (responders_.size() == most_responders) {
    const bool spare_first = responders_.front().get() == admitted_;
    drop_responder(*responders_[spare_first ? 1 : 0]);
  }
  responders_.push_back(make_ref<Responder>(loop(), wire, *this));
}

bool LinkedQueue::admit(Responder& responder) noexcept {
  if (!would_admit(responder)) [[unlikely]] {
    return false;
  }
  has_admitted_ = true;
  admitted_ = &responder;
  return true;
}

void LinkedQueue::lose_responder(Responder& responder) {
  if (admitted_ == &responder) {
    note_disconnected();
  }
  drop_responder(responder);
}

void LinkedQueue::note_disconnected() {
  if (!std::exchange(disconnected_, true)) {
    device_->report(AsyncEvent::Kind::disconnected, number());
  }
}

void LinkedQueue::drop_requester() noexcept {
  dialling_.request_stop();
  if (requester_) {
    requester_->drop();
    loop().release_later(Ref<Counted>(std::move(requester_)));
  }
}

void LinkedQueue::drop_responder(Responder& responder) noexcept {
  responder.drop();
  if (Work::Owner receive = responder.abandon()) {
    receives().put_back(std::move(receive));
  }
  if (admitted_ == &responder) {
    admitted_ = nullptr;
  }
  const auto place = std::ranges::find(responders_, &responder, &Ref<Responder>::get);
  loop().release_later(Ref<Counted>(std::move(*place)));
  responders_.erase(place);
}

void LinkedQueue::drop_responders() noexcept {
  while (!responders_.empty()) {
    drop_responder(*responders_.back());
  }
}

void LinkedQueue::advance() {
  while (state_ == QueuePairState::ready_to_send) {
    const Work* next = sends().next_to_send();
    if (next == nullptr) {
      return;
    }
    if (next->opcode == Opcode::bind_window && sends().oldest_out() == nullptr) {
      const bool bound = next->length != 0 && keys().bind(domain_, windows_, next->remote.key,
                                                          next->buffers().front(), next->access);
      bound ? confirm_oldest() : fail_oldest(Status::window_bind_error);
    } else if (next->opcode == Opcode::local_invalidate && sends().oldest_out() == nullptr) {
      invalidate(next->remote.key) ? confirm_oldest() : fail_oldest(Status::window_bind_error);
    } else if (unreachable_) {
      fail_oldest(Status::retries_exceeded);
    } else {
      requester_ ? requester_->want_to_send() : wait_for_peer(Status::retries_exceeded);
      return;
    }
  }
}

void LinkedQueue::wait_for_peer(Status status) {
  stop_waiting();
  const bool lacks_receive = status == Status::rnr_retries_exceeded;
  if (std::exchange(waiting_with_, status) != status) {
    patience_left_ =
        lacks_receive ? options().rnr_retries * options().rnr_delay : options().retry_timeout;
  }
  if (lacks_receive && options().rnr_retries == retry_for_ever) {
    return;
  }
  if (patience_left_.count() <= 0) {
    fail_oldest(status);
  } else {
    waiting_since_ = Clock::now();
    patience_.start(patience_left_);
  }
}

void LinkedQueue::stop_waiting() noexcept {
  if (waiting_since_) {
    patience_left_ -= Clock::now() - *std::exchange(waiting_since_, std::nullopt);
    patience_.stop();
  }
}

void LinkedQueue::on_patience_spent() { fail_oldest(waiting_with_); }

void LinkedQueue::confirm_oldest() {
  waiting_with_ = Status::success;
  complete_oldest();
}

void LinkedQueue::halt() {
  stop_waiting();
  if (requester_) {
    requester_->halt();
  }
  if (Work::Owner receive = admitted_ != nullptr ? admitted_->abandon() : nullptr) {
    complete_receive(std::move(receive), {.status = Status::flushed, .opcode = Opcode::receive},
                     false);
  }
}

void LinkedQueue::drop_all(const char* why) noexcept {
  // First, so that a shared queue gets back a receive that was being filled. A caller that has not
  // been served may be a peer that was reset first, so it stays.
  if (admitted_ != nullptr) {
    drop_responder(*admitted_);
  }
  Queue::drop_all(why);
  drop_requester();
}

void LinkedQueue::reset() {
  Queue::reset();
  has_admitted_ = disconnected_ = false;
  waiting_with_ = Status::success;
}

void LinkedQueue::on_worker_stopped() noexcept {
  Queue::on_worker_stopped();
  drop_requester();
  drop_responders();
  pass_ = {.secret = random_value<Secret>(), .raw_psn = std::nullopt};
}

void LinkedQueue::on_destroyed() noexcept {
  drop_responders();
  windows_.for_each([](KeyEntry& window) { window.unbind(); });
}

}  // namespace verbline::detail
