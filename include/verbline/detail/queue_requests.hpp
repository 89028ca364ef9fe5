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

  explicit AwaitedRequest(Ref<Qp> posted_to) noexcept : qp(std::move(posted_to)) {}
  [[nodiscard]] Completion take() const noexcept { return completion; }
  void stop(Errc why) final;

  Ref<Qp> qp;
  /// The request's WQE, while the request is pending.
  Wqe* wqe = nullptr;
  Completion completion;
};

struct AwaitedSend final : AwaitedRequest {
  AwaitedSend(Ref<Qp> posted_to, const WorkRequest& what) noexcept
      : AwaitedRequest(std::move(posted_to)), request(Internals::of(what).copy()) {}
  void start();

  RequestFields request;
};

struct AwaitedReceive final : AwaitedRequest {
  AwaitedReceive(Ref<Qp> posted_to, BufferList into) noexcept
      : AwaitedRequest(std::move(posted_to)), buffers(into) {}
  void start();

  BufferList buffers;
};

}  // namespace verbline::detail
