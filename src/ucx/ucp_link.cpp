#include "ucx/ucp_link.hpp"

#include <algorithm>
#include <utility>

#include "util/copy.hpp"

// A bridge as a link, and its end.

namespace verbline::detail::ucx {
namespace {

constexpr LinkTraits link_traits{.transport = Transport::ucx,
                                 .max_frame = 1 * mib,
                                 .max_reserve = 1 * mib,
                                 .eager_limit = 64 * kib,
                                 .buffered = true};

Error status_of(ucs_status_t status, bool was_established) {
  const char* text = ucp().status_string(status);
  if (!was_established) {
    return make_error(status == UCS_ERR_REJECTED ? Errc::rejected : Errc::unreachable,
                      "UCX says: {}", text);
  }
  return make_error(Errc::peer_lost, "it closed or died, which UCX does not tell apart: {}", text);
}

}  // namespace

UcpLink::UcpLink(UcpWorkerImpl& ucp_worker, ucp_ep_h endpoint, LinkFlags flags)
    : Link(link_traits),
      ucp_worker_(&ucp_worker),
      endpoint_(endpoint),
      is_anonymous_(endpoint == nullptr),
      is_established_(!flags.is_caller),
      greeting_left_(flags.skips_greeting ? 4 : 0),
      counted_(flags.is_caller ? 1 : 0) {}

UcpLink::~UcpLink() {
  while (Job* job = awaited_.pop_front()) {
    job->then = nullptr;
  }
  if (is_anonymous_ || endpoint_ != nullptr) {
    ucp_worker_->forget(endpoint_);
  }
  if (ucp_worker_->is_inherited()) {
    return;
  }
  for (const auto& [id, pending_recv] : pending_recvs_) {
    discard(*ucp_worker_, pending_recv);
  }
  if (endpoint_ != nullptr) {
    close(*job_of(0), UCP_EP_CLOSE_FLAG_FORCE);
  }
}

void UcpLink::close(Job& job, std::uint32_t flags) {
  ucp_worker_->forget(endpoint_);
  keys_.clear();
  ucp_request_param_t param = job.for_send();
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = flags;
  ucs_status_ptr_t result = ucp().ep_close_nbx(endpoint_, &param);
  // Only an endpoint that handles its peer's failure can be closed by force.
  if (reinterpret_cast<std::intptr_t>(result) == UCS_ERR_INVALID_PARAM) {
    param.flags = 0;
    result = ucp().ep_close_nbx(endpoint_, &param);
  }
  endpoint_ = nullptr;
  ucp_worker_->follow(job, result);
}

void UcpLink::attach(Loop& /*loop*/, FrameSink& sink) { sink_ = &sink; }

std::byte* UcpLink::reserve(std::size_t size) {
  scratch_.resize(std::max<std::size_t>(size, 1));
  return scratch_.data();
}

UcpLink::SharedJob UcpLink::job_of(std::size_t size, std::span<const Bytes> parts) {
  auto job = std::make_shared<Job>(size);
  copy_joined(job->bytes().data(), parts);
  return job;
}

void UcpLink::await(Job& job, std::function<void(Job&)> then) {
  job.then = std::move(then);
  awaited_.push_back(job);
}

bool UcpLink::gather(FrameHeader header, std::span<const Bytes> parts) {
  if (ucp_worker_->is_inherited()) {
    return true;
  }
  // Those that are read as a whole come in one part.
  const Bytes payload = parts.empty() ? Bytes() : parts.front();
  switch (static_cast<FrameType>(header.type)) {
    case FrameType::eager:
    case FrameType::active:
    case FrameType::stream:
      queue_whole(header, parts);
      break;
    case FrameType::rts:
    case FrameType::am_rts:
      queue_rendezvous(header, payload);
      break;
    case FrameType::data:
      on_data(header, parts);
      break;
    case FrameType::cancel:
      on_cancel(header.word);
      break;
    case FrameType::cts:
      on_cts(header.word);
      break;
    case FrameType::pause:
      // The connection has no memory for a message that UCX cannot send again.
      queue_arrival({frame(FrameType::cancel, header.word)});
      break;
    case FrameType::ats:
      if (const std::optional<PendingRecv> pending_recv = take_pending_recv(header.word)) {
        discard(*ucp_worker_, *pending_recv);
      }
      break;
    case FrameType::import:
      on_import(header.word);
      break;
    case FrameType::target:
      target_ = header.word;
      break;
    case FrameType::put:
      on_put(header, payload);
      break;
    case FrameType::read:
      on_read(header.word, payload);
      break;
    case FrameType::atomic:
      on_atomic(header, payload);
      break;
    case FrameType::stream_end:
      ++counted_;
      break;
    case FrameType::ping:
      barriers_.push_back({frame(FrameType::pong, counted_), last_send_});
      break;
    case FrameType::fin:
      if ((header.flags & flag::graceful) != 0) {
        barriers_.push_back({frame(FrameType::fin, counted_, 0, flag::graceful), last_send_});
      }
      break;
    default:
      // The rest are about credit, which a UCP peer knows nothing of.
      break;
  }
  sink_->on_activity();
  return true;
}

bool UcpLink::has_due_barrier() const noexcept {
  return !barriers_.empty() && !failure_ &&
         (unfinished_.empty() || unfinished_.begin()->first > barriers_.front().pending_sends);
}

void UcpLink::pass_barriers() {
  while (has_due_barrier()) {
    const FrameHeader answer = barriers_.front().answer;
    barriers_.pop_front();
    const SharedJob job = job_of(0);
    await(*job, [this, answer](const Job& ended) {
      if (ended.status() != UCS_OK) {
        fail(ended.status());
        return;
      }
      is_established_ = true;
      queue_arrival({answer});
    });
    if (answer.type == static_cast<std::uint8_t>(FrameType::fin)) {
      take_stream();
      close(*job, 0);
    } else {
      const ucp_request_param_t param = job->for_send();
      ucp_worker_->follow(*job, ucp().ep_flush_nbx(endpoint_, &param));
    }
  }
}

void UcpLink::queue_arrival(Arrival arrival) {
  arrivals_.push_back(std::move(arrival));
  sink_->on_activity();
}

void UcpLink::fail(ucs_status_t status) noexcept {
  failure_ = failure_.value_or(status);
  sink_->on_activity();
}

bool UcpLink::has_answer() const noexcept {
  return !answers_.empty() && !answers_.front().job->is_running() && !failure_;
}

std::size_t UcpLink::poll() {
  constexpr std::size_t max_per_poll = 256;
  pass_barriers();
  for (; has_answer(); answers_.pop_front()) {
    arrivals_.push_back(std::move(answers_.front()));
  }
  for (std::size_t kind = 0; kind < credit_due_.size(); ++kind) {
    if (const std::size_t due = std::exchange(credit_due_[kind], 0); due != 0) {
      arrivals_.push_front(
          {frame(FrameType::credit, due, 0, flags_of(static_cast<CreditKind>(kind)))});
    }
  }
  std::size_t count = 0;
  for (; count < max_per_poll && !arrivals_.empty(); ++count, arrivals_.pop_front()) {
    if (!sink_->on_frame(arrivals_.front().header, arrivals_.front().payload)) {
      return count + 1;
    }
  }
  if (count == 0 && failure_) {
    throw status_of(*failure_, is_established_);
  }
  return count;
}

bool UcpLink::try_park(bool /*wants_room*/) {
  return !has_due_barrier() && arrivals_.empty() && !has_answer() &&
         std::ranges::max(credit_due_) == 0 && !failure_;
}

}  // namespace verbline::detail::ucx
