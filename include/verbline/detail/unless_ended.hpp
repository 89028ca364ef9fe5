#pragma once

#include <type_traits>
#include <utility>
#include <verbline/combinators.hpp>
#include <verbline/peer_id.hpp>

namespace verbline::detail {

Error closed_meanwhile(PeerId peer);

/// Implements `while_connected`. `End` is an operation that succeeds when the connection is closed,
/// and fails with the cause when the connection is lost.
template <class A, class End>
class UnlessEnded final : public Adaptor<Awaitable<TupleGroup<Group::Mode::any, A, End>>> {
 public:
  using Value = typename A::Value;

  UnlessEnded(A operation, End end, PeerId peer) noexcept
      : UnlessEnded::Adaptor(when_any(std::move(operation), std::move(end))), peer_(peer) {}

  void start() { this->start_inner(); }

  Value take() {
    if constexpr (!std::is_void_v<Value>) {
      return std::get<0>(this->inner().take().values).value();
    }
  }

 private:
  void wake() override {
    if (!this->inner().failed() && this->inner().has_first_failed()) {
      this->fail(closed_meanwhile(peer_));
    } else {
      this->finish_with(this->inner().take_failure());
    }
  }

  PeerId peer_;
};

}  // namespace verbline::detail
