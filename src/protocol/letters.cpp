#include "protocol/letters.hpp"

#include <new>
#include <utility>

#include "base/copy.hpp"
#include "base/recycler.hpp"
#include "protocol/hub.hpp"

namespace verbline::detail {

static_assert(sizeof(Letter) + cache_line <= eager_overhead);
static_assert(sizeof(Letter) + sizeof(Announcement) + cache_line <= announce_cost);

Letter& Letter::create(Connection& from, AmId id, std::uint64_t arrival, Bytes header,
                       Bytes payload) {
  const std::size_t size = header.size() + payload.size();
  Letter& letter = *new (take_block(sizeof(Letter) + size)) Letter;
  letter.hub = &from.hub();
  letter.from = &from;
  letter.is_active = true;
  letter.label(from.id(), id, arrival, size, header.size());
  std::byte* bytes = reinterpret_cast<std::byte*>(&letter) + sizeof(Letter);
  copy_bytes(bytes, header);
  copy_bytes(bytes + header.size(), payload);
  return letter;
}

Letter& Letter::create_reusable(Hub& hub) {
  Letter& letter = *new (take_block(sizeof(Letter) + reusable_room)) Letter;
  letter.hub = &hub;
  letter.is_reusable_ = true;
  return letter;
}

void Letter::stand_for(Announcement& announcement) noexcept {
  payload_size = announcement.length;
  send_id = announcement.id;
  announced = &announcement;
  announcement.message = this;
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
  is_settled = true;
  discard();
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
  Connection& from = *letter.from;
  List<ActiveReceiveRequest>* receives = from.letter_boxes().find(letter.id());
  if (receives == nullptr) {
    receives = &receives_for(letter.id());
  }
  if (ActiveReceiveRequest* receive = (receives->empty() ? for_any_id_ : *receives).pop_front()) {
    hand_over(letter, *receive);
  } else {
    waiting_.insert(letter);
    from.receiver().note_queued(letter);
    ++from.counts().unexpected_messages;
  }
}

void LetterBoxes::post(ActiveReceiveRequest& receive) {
  if (!take_waiting(receive, PeerId::none)) {
    (receive.id ? receives_for(*receive.id) : for_any_id_).push_back(receive);
  }
}

void LetterBoxes::post(ActiveReceiveRequest& receive, Connection& sender) {
  if (!sender.is_anonymous() && take_waiting(receive, sender.id())) {
    return;
  }
  if (sender.has_ended()) {
    loop_->fail(receive, sender.describe("am_recv from", sender.cause()));
  } else {
    sender.letter_boxes().receives_[*receive.id].push_back(receive);
  }
}

void LetterBoxes::fail_tied(Connection& sender) {
  for (auto& [id, receives] : std::exchange(sender.letter_boxes().receives_, {})) {
    while (ActiveReceiveRequest* receive = receives.pop_front()) {
      loop_->fail(*receive, sender.describe("am_recv from", sender.cause()));
    }
  }
}

bool LetterBoxes::take_waiting(ActiveReceiveRequest& receive, PeerId sender) {
  UnexpectedMsg* found = waiting_.find({.tag = receive.id.value_or(0),
                                        .mask = receive.id ? TagMask::exact : TagMask::any,
                                        .sender = sender});
  if (found != nullptr) {
    waiting_.remove(*found);
    found->from->receiver().note_dequeued(*found);
    hand_over(*static_cast<Letter*>(found), receive);
  }
  return found != nullptr;
}

void LetterBoxes::hand_over(Letter& letter, ActiveReceiveRequest& receive) {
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
  for (auto& [id, receives] : receives_) {
    fail_all(receives);
  }
  fail_all(for_any_id_);
}

}  // namespace verbline::detail
