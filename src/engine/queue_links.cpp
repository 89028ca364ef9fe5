#include <algorithm>
#include <utility>

#include "engine/queue.hpp"

// A queue pair's life: its making, its links, and its end.

namespace verbline::detail {
namespace {

/// Callers that are not the peer, or not yet, each hold a link. The oldest makes way.
constexpr std::size_t most_responders = 8;

std::uint32_t random_psn() { return random_value<std::uint32_t>() & mask_of_24_bits; }

}  // namespace

Queue::Queue(const Domain& domain, const QueuePairOptions& options, Attachments attachments)
    : device_(domain.device()),
      domain_(domain.number()),
      options_(options),
      send_completions_(std::move(attachments.send_completions)),
      receive_completions_(std::move(attachments.receive_completions)),
      shares_receives_(attachments.shared_receives),
      receives_(shares_receives_
                    ? std::move(attachments.shared_receives)
                    : make_ref<Receives>(domain, options.receive_capacity, options.max_buffers)),
      psn_(random_psn()),
      pass_{.secret = random_value<Secret>(), .raw_psn = std::nullopt},
      number_(device_->add(*this)),
      patience_(device_->loop(), *this) {}

const Secret& Queue::open(bool raw) {
  if (raw) {
    pass_.raw_psn = psn_;
  }
  device_->set_pass(number_, pass_);
  return pass_.secret;
}

void Queue::check_unconnected() const {
  if (state_ != QueuePairState::init) {
    throw describe("connect",
                   make_error(Errc::invalid_argument, "it is in the state {}; reset it first",
                              to_string(state_)));
  }
}

std::stop_token Queue::connect(std::uint32_t peer_number, std::uint32_t peer_psn) {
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

void Queue::attach_requester(Wire wire) {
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

void Queue::lose_requester(const Error& cause) {
  unreachable_ = fmt::format("the peer cannot be reached: {}", cause.what());
  if (requester_) {
    note_disconnected();
  }
  drop_requester();
  if (sends_.oldest_out() != nullptr) {
    fail_oldest(Status::retries_exceeded);
  }
  advance();
}

void Queue::attach_responder(Wire wire) {
  if (responders_.size() == most_responders) {
    const bool spare_first = responders_.front().get() == admitted_;
    drop_responder(*responders_[spare_first ? 1 : 0]);
  }
  responders_.push_back(make_ref<Responder>(loop(), wire, *this));
}

bool Queue::admit(Responder& responder) noexcept {
  if (!would_admit(responder)) [[unlikely]] {
    return false;
  }
  has_admitted_ = true;
  admitted_ = &responder;
  return true;
}

void Queue::lose_responder(Responder& responder) {
  if (admitted_ == &responder) {
    note_disconnected();
  }
  drop_responder(responder);
}

void Queue::note_disconnected() {
  if (!std::exchange(disconnected_, true)) {
    device_->report(AsyncEvent::Kind::disconnected, number_);
  }
}

void Queue::drop_requester() noexcept {
  dialling_.request_stop();
  if (requester_) {
    requester_->drop();
    loop().release_later(Ref<Counted>(std::move(requester_)));
  }
}

void Queue::drop_responder(Responder& responder) noexcept {
  responder.drop();
  if (Work::Owner receive = responder.abandon()) {
    receives_->put_back(std::move(receive));
  }
  if (admitted_ == &responder) {
    admitted_ = nullptr;
  }
  const auto place = std::ranges::find(responders_, &responder, &Ref<Responder>::get);
  loop().release_later(Ref<Counted>(std::move(*place)));
  responders_.erase(place);
}

void Queue::drop_responders() noexcept {
  while (!responders_.empty()) {
    drop_responder(*responders_.back());
  }
}

void Queue::drop_all(const char* why) noexcept {
  // First, so that a shared queue gets back a receive that was being filled.
  if (admitted_ != nullptr) {
    drop_responder(*admitted_);
  }
  dropping_ = true;
  enter_error(why);
  dropping_ = false;
  drop_requester();
  for (Completions* queue : {send_completions_.get(), receive_completions_.get()}) {
    if (queue != nullptr) {
      queue->purge(number_);
    }
  }
  sends_.free_places();
}

void Queue::reset() noexcept {
  // A caller that has not been served may be a peer that was reset first, so it stays.
  drop_all("it was reset");
  state_ = QueuePairState::init;
  transport_.reset();
  unreachable_.reset();
  has_admitted_ = disconnected_ = false;
  waiting_with_ = Status::success;
}

void Queue::on_worker_stopped() noexcept {
  enter_error("its worker was stopped or destroyed");
  drop_requester();
  drop_responders();
  psn_ = random_psn();
  pass_ = {.secret = random_value<Secret>(), .raw_psn = std::nullopt};
}

void Queue::disown() noexcept {
  const Entry entry(loop());
  drop_all("it was destroyed");
  drop_responders();
  windows_.for_each([](KeyEntry& window) { window.unbind(); });
  device_->remove(number_);
  // Requests that have yet to start may still hold it, and are flushed.
  send_completions_ = receive_completions_ = Ref<Completions>();
}

}  // namespace verbline::detail
