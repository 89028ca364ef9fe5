#include <verbline/semaphore.hpp>

#include "util/errors.hpp"

namespace verbline {
namespace {

constexpr const char* semaphore_destroyed = "the semaphore was destroyed";

bool can_take_at_once(const detail::SemaphoreState& state, std::size_t count) noexcept {
  return state.waits.empty() && count <= state.available;
}

}  // namespace

Permit::Permit(detail::SemaphoreState& state, std::size_t count) noexcept
    : state_(state), count_(count) {
  state.available -= count;
}

Permit& Permit::operator=(Permit&& other) noexcept {
  if (this != &other) {
    release();
    state_ = std::move(other.state_);
    count_ = std::exchange(other.count_, 0);
  }
  return *this;
}

void Permit::release() noexcept {
  if (const auto state = std::exchange(state_, {})) {
    state->available += std::exchange(count_, 0);
    state->serve_waits();
  }
}

Semaphore::Semaphore(std::size_t units) : state_(detail::make_ref<detail::SemaphoreState>(units)) {
  if (units == 0) {
    throw Error(Errc::invalid_argument, "Semaphore: it needs at least one unit");
  }
}

Semaphore::~Semaphore() {
  state_->is_destroyed = true;
  state_->waits.for_each(
      [](detail::SemaphoreAcquire& wait) { wait.fail_closed(semaphore_destroyed); });
}

Awaitable<detail::SemaphoreAcquire> Semaphore::acquire(std::size_t count) {
  check_count("acquire", count);
  return Awaitable<detail::SemaphoreAcquire>(std::in_place, state_, count);
}

std::optional<Permit> Semaphore::try_acquire(std::size_t count) {
  check_count("try_acquire", count);
  if (!can_take_at_once(*state_, count)) {
    return std::nullopt;
  }
  return detail::Internals::make<Permit>(*state_, count);
}

void Semaphore::check_count(const char* function, std::size_t count) const {
  if (count > state_->total) {
    throw detail::make_error(Errc::invalid_argument,
                             "Semaphore::{}: {} units are asked for, but there are only {} in all",
                             function, count, state_->total);
  }
}

namespace detail {

void SemaphoreState::serve_waits() noexcept {
  for (SemaphoreAcquire* wait = waits.first(); wait != nullptr && wait->count_ <= available;
       wait = waits.first()) {
    wait->permit_ = Internals::make<Permit>(*this, wait->count_);
    wait->succeed();
  }
}

void SemaphoreAcquire::start() {
  if (state_->is_destroyed) {
    fail_closed(semaphore_destroyed);
  } else if (can_take_at_once(*state_, count_)) {
    permit_ = Internals::make<Permit>(*state_, count_);
    finish_at_once();
  } else {
    wait_in(state_->waits);
  }
}

void SemaphoreAcquire::stop(Errc why) {
  QueuedWait::stop(why);
  // Smaller requests may have been waiting behind this request.
  state_->serve_waits();
}

}  // namespace detail
}  // namespace verbline
