#pragma once

#include <utility>
#include <verbline/detail/operation.hpp>
#include <verbline/work_request.hpp>

// The state of a queue pair's awaited requests, which lives in the awaiting coroutine's frame.

namespace verbline::detail {

class Queue;
class Receives;
struct Work;

struct AwaitedRequest : Operation {
  using Value = Completion;

  explicit AwaitedRequest(Ref<Queue> on) noexcept : queue(std::move(on)) {}
  [[nodiscard]] Completion take() const noexcept { return completion; }
  void stop(Errc why) final;

  Ref<Queue> queue;
  /// Its entry in the queue, while it is pending.
  Work* work = nullptr;
  Completion completion;
};

struct AwaitedWork final : AwaitedRequest {
  AwaitedWork(Ref<Queue> on, const WorkRequest& what) noexcept
      : AwaitedRequest(std::move(on)), request(Internals::of(what).copy()) {}
  void start();

  RequestFields request;
};

struct AwaitedReceive final : AwaitedRequest {
  AwaitedReceive(Ref<Queue> on, BufferList into) noexcept
      : AwaitedRequest(std::move(on)), buffers(into) {}
  void start();

  BufferList buffers;
};

}  // namespace verbline::detail
