#pragma once

#include <memory>
#include <string_view>
#include <verbline/detail/ref.hpp>

#include "util/errors.hpp"

namespace verbline::detail {

/// What a handle holds. If it is empty, this throws in the name of `operation`.
template <class T>
T& held(const Ref<T>& state, std::string_view operation, std::string_view handle) {
  if (!state) [[unlikely]] {
    throw empty_handle(operation, handle);
  }
  return *state;
}

/// The same for a peer's request, which is given up when it is answered.
template <class T>
T& unanswered(const std::unique_ptr<T>& request, std::string_view operation) {
  if (request == nullptr) {
    throw make_error(Errc::invalid_argument, "{}: the request has been answered already",
                     operation);
  }
  return *request;
}

}  // namespace verbline::detail
