#pragma once

#include <type_traits>
#include <utility>
#include <verbline/combinators.hpp>
#include <verbline/peer_id.hpp>

namespace verbline::detail {

[[noreturn]] void throw_closed_meanwhile(PeerId peer);

/// `end` succeeds when the connection is closed, and fails with the cause when it is lost.
template <class A, class End>
Task<typename A::Value> unless_ended(A operation, End end, PeerId peer) {
  auto first = co_await when_any(std::move(operation), std::move(end));
  auto& value = std::get<0>(first.values);
  if (!value) {
    throw_closed_meanwhile(peer);
  }
  if constexpr (!std::is_void_v<typename A::Value>) {
    co_return *std::move(value);
  }
}

}  // namespace verbline::detail
