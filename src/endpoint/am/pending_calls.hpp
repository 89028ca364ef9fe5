#pragma once

#include <cstdint>
#include <optional>
#include <verbline/detail/message_requests.hpp>

#include "util/hash.hpp"

namespace verbline::detail {

/// The calls of one connection that wait for their responses. No id is used twice, so a late
/// response finds no call. It needs the worker lock.
class PendingCalls : NonMovable {
 public:
  explicit PendingCalls(Connection& connection) noexcept : connection_(&connection) {}

  /// Numbers the call, and starts its send.
  void start(CallRequest& call);
  void remove(const CallRequest& call) noexcept;

  /// Completes the call that `response` answers, or else drops the response.
  void on_response(AmDesc& response);

  /// The connection has ended.
  void fail_all(const Error& cause);

 private:
  Connection* connection_;
  /// Created at the first call.
  std::optional<IdMap<CallRequest*>> by_id_;
  std::uint64_t last_id_ = 0;
};

}  // namespace verbline::detail
