#pragma once

#include <string_view>
#include <verbline/detail/ref.hpp>

#include "base/errors.hpp"

namespace verbline::detail {

/// What a handle holds. If it is empty, this throws in the name of `operation`.
template <class T>
T& held(const Ref<T>& state, std::string_view operation, std::string_view handle) {
  if (!state) [[unlikely]] {
    throw empty_handle(operation, handle);
  }
  return *state;
}

}  // namespace verbline::detail
