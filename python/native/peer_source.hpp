#pragma once

#include <deque>
#include <functional>
#include <utility>
#include <verbline/combinators.hpp>
#include <verbline/event.hpp>

namespace verbline::python {

/// A source of peers, such as `Listener::accept`, to which a peer can be put back. An asyncio task
/// can be cancelled after its accept has succeeded and before the task runs again, and the next
/// accept must then get that peer. Everything here needs the driver's lock.
template <class Peer>
class PeerSource {
 public:
  explicit PeerSource(std::function<Task<Peer>()> next) : state_(detail::make_ref<State>()) {
    state_->next = std::move(next);
  }
  PeerSource(PeerSource&&) noexcept = default;
  PeerSource& operator=(PeerSource&&) = delete;
  ~PeerSource() {
    if (state_) {
      state_->next = nullptr;
      state_->returned.clear();
    }
  }

  Task<Peer> next() { return take(state_); }

  std::function<void(Peer)> put_back() {
    return [state = state_](Peer peer) {
      if (state->next) {
        state->returned.push_back(std::move(peer));
        state->has_returned.set();
      }
    };
  }

 private:
  struct State final : detail::Counted {
    /// Empty once the source is closed.
    std::function<Task<Peer>()> next;
    std::deque<Peer> returned;
    Event has_returned;
  };

  static Task<Peer> take(detail::Ref<State> state) {
    while (state->returned.empty()) {
      if (!state->next) {
        throw Error(Errc::closed, "accept: the listener is closed");
      }
      state->has_returned.reset();
      auto either = when_any(state->next(), state->has_returned.wait());
      auto first = co_await std::move(either);
      if (auto& peer = std::get<0>(first.values)) {
        co_return *std::move(peer);
      }
    }
    Peer oldest = std::move(state->returned.front());
    state->returned.pop_front();
    co_return oldest;
  }

  detail::Ref<State> state_;
};

}  // namespace verbline::python
