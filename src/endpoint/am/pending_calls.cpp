#include "endpoint/am/pending_calls.hpp"

#include <utility>

#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

void CallRequest::start() {
  if (!connection) {
    fail(empty_handle("call", "endpoint"));
  } else {
    const WorkerGuard locked(connection->worker_lock());
    connection->calls().start(*this);
  }
}

ActiveMessage CallRequest::take() noexcept {
  response->tables_ref = std::move(tables);
  return ActiveMessage(std::move(response));
}

void PendingCalls::start(CallRequest& call) {
  Connection& connection = *connection_;
  if (!connection.requests().add(call)) {
    return;
  }
  call.tables = Ref(connection.tables());
  call.role = AmRole::call;
  call.call_id = ++last_id_;
  (by_id_ ? *by_id_ : by_id_.emplace()).emplace(call.call_id, &call);
  connection.stay_awake();
  connection.sender().send_or_queue(call);
}

void PendingCalls::remove(const CallRequest& call) noexcept { by_id_->erase(call.call_id); }

void PendingCalls::on_response(AmDesc& response) {
  Connection& connection = *connection_;
  const auto node = by_id_ ? by_id_->extract(response.call_id()) : IdMap<CallRequest*>::node_type();
  if (node.empty()) {
    ++connection.stats().counts().late_responses;
    connection.receiver().discard(response);
    return;
  }
  CallRequest& call = *node.mapped();
  // The peer may answer without having fetched or declined the payload.
  if (call.Hook<InOrder>::linked()) {
    connection.withdraw(call);
    connection.requests().finish(call);
  }
  call.response = connection.receiver().hand_over(response);
  connection.loop().finish(call);
}

void PendingCalls::fail_all(const Error& cause) {
  while (by_id_ && !by_id_->empty()) {
    connection_->requests().fail(*by_id_->begin()->second, cause);
  }
  by_id_.reset();
}

}  // namespace verbline::detail
