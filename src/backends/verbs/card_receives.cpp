#include "backends/verbs/card_receives.hpp"

#include <algorithm>
#include <utility>

#include "backends/verbs/card_queue.hpp"
#include "base/errors.hpp"

namespace verbline::detail::verbs {
namespace {

std::uint32_t shared_buffers(const Adapter& adapter) noexcept {
  return std::min(most_buffers, adapter.port().max_shared_buffers);
}

}  // namespace

CardReceives::CardReceives(Device& device, const Adapter& adapter, std::shared_ptr<Keys> keys,
                           std::size_t capacity)
    : Receives(device, capacity, shared_buffers(adapter)),
      keys_(std::move(keys)),
      adapter_(&adapter),
      shared_(adapter.make_shared_queue(keys_->domain(), static_cast<std::uint32_t>(capacity),
                                        shared_buffers(adapter))),
      depth_(capacity) {}

void CardReceives::serve(CardQueue* owner) noexcept {
  owner_ = owner;
  handed_ = 0;
  next_ = nullptr;
}

void CardReceives::on_added(Work& first) {
  if (shared_ || owner_ != nullptr) {
    next_ = next_ != nullptr ? next_ : &first;
    hand_over();
  }
}

Work::Owner CardReceives::take_back(Work& receive) {
  --handed_;
  return take(receive);
}

void CardReceives::add_to(ReceiveList& list, Work& receive) {
  if (Staged::is_needed(*keys_, receive)) [[unlikely]] {
    try {
      const LocalBuffer staged = Staged::attach(keys_, receive).buffer();
      list.add(receive_id(&receive), {&staged, 1});
      return;
    } catch (const Error& error) {
      // The card refuses the mkey's key when a message comes.
      device().loop().log().write(LogLevel::warning, "a receive into an mkey will fail: {}",
                                  error.what());
    }
  }
  list.add(receive_id(&receive), receive.buffers());
}

void CardReceives::hand_over() {
  while (next_ != nullptr && handed_ < depth_) {
    ReceiveList list;
    for (Work* work = next_;
         work != nullptr && handed_ + list.size() < depth_ && list.has_room(work->buffer_count);
         work = works().after(*work)) {
      add_to(list, *work);
    }
    const Posted posted =
        shared_ ? verbs::post(*adapter_, shared_.get(), list) : owner_->pair().post(list);
    for (std::size_t count = 0; count < posted.count; ++count) {
      if (owner_ != nullptr) {
        owner_->note_receive(*next_);
      }
      next_ = works().after(*next_);
    }
    handed_ += posted.count;
    if (posted.error != 0) [[unlikely]] {
      // The lists and the room have been checked, so the device has failed.
      const std::string why = "the device refused a receive: " + errno_text(posted.error);
      next_ = nullptr;
      device().for_each_queue([&](Queue& queue) {
        if (&queue.receives() == this) {
          queue.enter_error(why);
        }
      });
    }
  }
}

}  // namespace verbline::detail::verbs
