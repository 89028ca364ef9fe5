#pragma once

#include <utility>
#include <verbline/detail/operation.hpp>
#include <verbline/work_request.hpp>

// The state of a queue pair's awaited requests, which lives in the awaiting coroutine's frame.

namespace verbline::detail {

class Qp;
class RecvQueue;
struct Wqe;

struct AwaitedRequest : Operation {
  using Value = Completion;

  explicit AwaitedRequest(Ref<Qp> on) noexcept : queue(std::move(on)) {}
  [[nodiscard]] Completion take() const noexcept { return completion; }
  void stop(Errc why) final;

  Ref<Qp> queue;
  /// Its entry in the queue, while it is pending.
  Wqe* wqe = nullptr;
  Completion completion;
};

struct AwaitedSend final : AwaitedRequest {
  AwaitedSend(Ref<Qp> on, const WorkRequest& what) noexcept
      : AwaitedRequest(std::move(on)), request(Internals::of(what).copy()) {}
  void start();

  RequestFields request;
};

struct AwaitedReceive final : AwaitedRequest {
  AwaitedReceive(Ref<Qp> on, BufferList into) noexcept
      : AwaitedRequest(std::move(on)), buffers(into) {}
  void start();

  BufferList buffers;
};

}  // namespace verbline::detail
