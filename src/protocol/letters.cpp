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
  letter.sender = from.id();
  letter.payload_size = bytes.size() - header_size;
  letter.from = &from;
  letter.id = id;
  letter.header_size_ = static_cast<std::uint16_t>(header_size);
  letter.size_ = static_cast<std::uint32_t>(bytes.size());
  copy_bytes(reinterpret_cast<std::byte*>(&letter + 1), bytes);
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
  destroy();
  owner.release(held);
}

void Letter::destroy() noexcept {
  decline();
  const std::size_t size = sizeof(Letter) + size_;
  this->~Letter();
  give_block(this, size);
}

void LetterBoxes::deliver(Letter& letter) {
  Box& box = box_of(letter.id);
  if (ActiveReceiveRequest* receive =
          (box.receives.empty() ? for_any_id_ : box.receives).pop_front()) {
    hand_over(letter, *receive);
  } else {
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
    return;
  }
  letter->Hook<>::unlink();
  letter->Hook<Letter>::unlink();
  Connection& from = *letter->from;
  hand_over(*letter, receive);
  from.release(letter->cost());
}

void LetterBoxes::hand_over(Letter& letter, ActiveReceiveRequest& receive) noexcept {
  if (letter.announced != nullptr) [[unlikely]] {
    std::exchange(letter.announced, nullptr)->letter = nullptr;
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

void ActiveReceiveRequest::start() {
  if (!hub || hub->is_shut_down()) [[unlikely]] {
    fail(hub ? stopped_error("am_recv", Errc::closed) : empty_handle("am_recv", "worker"));
    return;
  }
  if (hub->loop().try_quickly([this] {
        return hub->backlogged != nullptr && hub->backlogged->receiver().take_active(*this);
      })) {
    finish_at_once();
    return;
  }
  const Entry entry(hub->loop());
  hub->letters().post(*this);
}

void ActiveReceiveRequest::stop(Errc why) {
  const Entry entry(hub->loop());
  if (!done()) {
    unlink();
    fail(stopped_error("am_recv", why));
  }
}

ActiveMessage ActiveReceiveRequest::take() noexcept {
  letter->share_in_hub = std::move(hub);
  return ActiveMessage(std::move(letter));
}

void FetchRequest::start() {
  if (letter->payload_size > data.one.size()) {
    fail(Error(Errc::truncated,
               fmt::format("fetch: a payload of {} bytes does not fit in {} bytes",
                           letter->payload_size, data.one.size()),
               letter->sender, letter->payload_size));
  } else if (!letter->is_announced()) {
    copy_bytes(data.one.data(), letter->bytes().last(letter->payload_size));
    finish_at_once();
  } else if (std::exchange(letter->is_settled, true)) {
    fail(Error(Errc::invalid_argument, "fetch: the payload has been fetched or declined already"));
  } else {
    const Entry entry(hub->loop());
    if (Connection* from = letter->connection()) {
      from->receiver().fetch(*letter, *this);
    } else {
      fail(Error(hub->is_shut_down() ? Errc::closed : Errc::peer_lost,
                 "fetch: the connection of its sender has ended", letter->sender));
    }
  }
}

}  // namespace verbline::detail
