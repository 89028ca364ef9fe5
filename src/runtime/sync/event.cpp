#include <verbline/event.hpp>

namespace verbline {
namespace {

constexpr const char* event_destroyed = "the event was destroyed";

}  // namespace

Event::Event() : state_(detail::make_ref<detail::EventState>()) {}

Event::~Event() {
  state_->is_destroyed = true;
  state_->waits.for_each([](detail::EventWait& wait) { wait.fail_closed(event_destroyed); });
}

void Event::set() noexcept {
  state_->is_set = true;
  state_->waits.for_each([](detail::EventWait& wait) { wait.succeed(); });
}

void detail::EventWait::start() {
  if (state_->is_destroyed) {
    fail_closed(event_destroyed);
  } else if (state_->is_set) {
    finish_at_once();
  } else {
    wait_in(state_->waits);
  }
}

}  // namespace verbline
