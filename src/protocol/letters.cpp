#include "protocol/letters.hpp"

#include <new>
#include <utility>

#include "base/copy.hpp"
#include "base/recycler.hpp"
#include "protocol/hub.hpp"

namespace verbline::detail {

static_assert(sizeof(Letter) + cache_line <= eager_overhead);
static_assert(sizeof(Letter) + sizeof(InboundMessage) + (2 * cache_line) <= announce_cost);

Letter& Letter::create(Connection& from, AmId id, Bytes bytes, std::size_t header_size) {
  Letter& letter = *new (take_block(sizeof(Letter) + bytes.size())) Letter;
  letter.hub = &from.hub();
  letter.from = &from;
  letter.label(from.id(), id, bytes.size(), header_size);
  copy_bytes(reinterpret_cast<std::byte*>(&letter) + sizeof(Letter), bytes);
  return letter;
}

Letter& Letter::create_reusable(Hub& hub) {
  Letter& letter = *new (take_block(sizeof(Letter) + reusable_room)) Letter;
  letter.hub = &hub;
  letter.is_reusable_ = true;
  return letter;
}

std::size_t Letter::cost() const noexcept {
  return size_ + (is_announced() ? announce_cost : eager_overhead);
}

Connection* Letter::connection() const noexcept { return hub->known(sender); }

void Letter::decline() {
  if (!is_announced() || std::exchange(is_settled, true)) {
    return;
  }
  const Entry entry(hub->loop());
  if (Connection* to = connection()) {
    to->receiver().decline(*this);
  }
}

void Letter::drop() {
  Connection& owner = *from;
  const std::size_t held = cost();
  is_settled = true;
  discard();
  owner.release(held);
}

void Letter::destroy() noexcept {
  if (is_reusable_ && hub->letters().keep_as_spare(*this)) {
    // The hub may end with this share, and this letter with the hub.
    const Ref<Hub> share = std::move(share_in_hub);
  } else {
    discard();
  }
}

[[gnu::noinline]] void Letter::discard() noexcept {
  decline();
  const std::size_t size = sizeof(Letter) + (is_reusable_ ? reusable_room : size_);
  this->~Letter();
  give_block(this, size);
}

LetterBoxes::~LetterBoxes() {
  if (spare_ != nullptr) {
    spare_->discard();
  }
}

void LetterBoxes::deliver(Letter& letter) {
  Box& box = box_of(letter.id);
  PeerBoxes::Box* tied = letter.from->letter_boxes().find(letter.id);
  ActiveReceiveRequest* receive = tied != nullptr ? tied->receives.pop_front() : nullptr;
  if (receive == nullptr) {
    receive = (box.receives.empty() ? for_any_id_ : box.receives).pop_front();
  }
  if (receive != nullptr) {
    hand_over(letter, *receive);
  } else {
    if (tied != nullptr) {
      tied->letters.push_back(letter);
    }
    box.letters.push_back(letter);
    by_arrival_.push_back(letter);
    letter.from->account().hold(letter.cost());
    ++letter.from->counts().unexpected_messages;
  }
}

void LetterBoxes::post(ActiveReceiveRequest& receive) {
  Letter* letter = receive.id ? box_of(*receive.id).letters.first() : by_arrival_.first();
  if (letter == nullptr) {
    (receive.id ? box_of(*receive.id).receives : for_any_id_).push_back(receive);
  } else {
    hand_over_waiting(*letter, receive);
  }
}

void LetterBoxes::post(ActiveReceiveRequest& receive, Connection& sender) {
  const auto [place, is_new] = sender.letter_boxes().boxes_.try_emplace(*receive.id);
  PeerBoxes::Box& box = place->second;
  if (is_new && sender.account().held() != 0) {
    box_of(*receive.id).letters.for_each([&](Letter& letter) {
      if (letter.from == &sender) {
        box.letters.push_back(letter);
      }
    });
  }
  if (Letter* letter = box.letters.first()) {
    hand_over_waiting(*letter, receive);
  } else if (sender.has_ended()) {
    loop_->fail(receive, sender.describe("am_recv from", sender.cause()));
  } else {
    box.receives.push_back(receive);
  }
}

void LetterBoxes::fail_tied(Connection& sender) {
  for (auto& [id, box] : sender.letter_boxes().boxes_) {
    while (ActiveReceiveRequest* receive = box.receives.pop_front()) {
      loop_->fail(*receive, sender.describe("am_recv from", sender.cause()));
    }
  }
}

void LetterBoxes::hand_over_waiting(Letter& letter, ActiveReceiveRequest& receive) {
  letter.Hook<>::unlink();
  letter.Hook<Letter>::unlink();
  letter.Hook<Connection>::unlink();
  Connection& from = *letter.from;
  hand_over(letter, receive);
  from.release(letter.cost());
}

void LetterBoxes::hand_over(Letter& letter, ActiveReceiveRequest& receive) noexcept {
  if (letter.is_announced()) [[unlikely]] {
    letter.from->receiver().let_go(letter);
  }
  letter.from = nullptr;
  receive.letter = Ref(letter);
  loop_->finish(receive);
}

void LetterBoxes::shut_down() {
  const auto fail_all = [&](List<ActiveReceiveRequest>& receives) {
    while (ActiveReceiveRequest* receive = receives.pop_front()) {
      loop_->fail(*receive, stopped_error("am_recv", Errc::closed));
    }
  };
  by_arrival_.for_each([](Letter& letter) { letter.drop(); });
  for (auto& [id, box] : boxes_) {
    fail_all(box.receives);
  }
  fail_all(for_any_id_);
}

}  // namespace verbline::detail
