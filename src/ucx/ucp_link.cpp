#include "ucx/ucp_link.hpp"

#include <algorithm>
#include <utility>

#include "util/copy.hpp"

// The `Link` functions of a `UcpLink`, its barriers, and its closing.

namespace verbline::detail::ucx {
namespace {

constexpr LinkTraits link_traits{.transport = Transport::ucx,
                                 .max_frame = 1 * mib,
                                 .max_reserve = 1 * mib,
                                 .eager_limit = 64 * kib,
                                 .buffered = true};

Error error_of(ucs_status_t status, bool was_established) {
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
      is_established_(!flags.is_client),
      greeting_left_(flags.skips_greeting ? 4 : 0),
      counted_frames_(flags.is_client ? 1 : 0) {}

UcpLink::~UcpLink() {
  while (UcpOperation* operation = watched_.pop_front()) {
    operation->on_complete = nullptr;
  }
  if (is_anonymous_ || endpoint_ != nullptr) {
    ucp_worker_->remove_link(endpoint_);
  }
  if (ucp_worker_->is_inherited()) {
    return;
  }
  for (const auto& [id, pending_recv] : pending_recvs_) {
    discard(*ucp_worker_, pending_recv);
  }
  if (endpoint_ != nullptr) {
    close(*make_operation(0), UCP_EP_CLOSE_FLAG_FORCE);
  }
}

void UcpLink::close(UcpOperation& operation, std::uint32_t flags) {
  ucp_worker_->remove_link(endpoint_);
  keys_.clear();
  ucp_request_param_t param = operation.send_params();
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = flags;
  ucs_status_ptr_t result = ucp().ep_close_nbx(endpoint_, &param);
  // UCX closes by force only an endpoint that has `UCP_ERR_HANDLING_MODE_PEER`.
  if (reinterpret_cast<std::intptr_t>(result) == UCS_ERR_INVALID_PARAM) {
    param.flags = 0;
    result = ucp().ep_close_nbx(endpoint_, &param);
  }
  endpoint_ = nullptr;
  ucp_worker_->track(operation, result);
}

void UcpLink::attach(Loop& /*loop*/, FrameSink& sink) { sink_ = &sink; }

std::byte* UcpLink::reserve(std::size_t size) {
  scratch_.resize(std::max<std::size_t>(size, 1));
  return scratch_.data();
}

UcpLink::SharedOperation UcpLink::make_operation(std::size_t size, std::span<const Bytes> parts) {
  auto operation = std::make_shared<UcpOperation>(size);
  copy_joined(operation->bytes().data(), parts);
  return operation;
}

void UcpLink::on_completion(UcpOperation& operation,
                            std::function<void(UcpOperation&)> on_complete) {
  operation.on_complete = std::move(on_complete);
  watched_.push_back(operation);
}

bool UcpLink::gather(FrameHeader header, std::span<const Bytes> parts) {
  if (ucp_worker_->is_inherited()) {
    return true;
  }
  // The frames whose handlers take `payload` always come in one part.
  const Bytes payload = parts.empty() ? Bytes() : parts.front();
  switch (static_cast<FrameType>(header.type)) {
    case FrameType::eager:
    case FrameType::active:
    case FrameType::stream:
      queue_eager(header, parts);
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
      // The connection has no room for the message now. UCX cannot send it again, so cancel it.
      queue_rx_frame({frame(FrameType::cancel, header.word)});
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
      ++counted_frames_;
      break;
    case FrameType::ping:
      barriers_.push_back({frame(FrameType::pong, counted_frames_), last_send_});
      break;
    case FrameType::fin:
      if ((header.flags & flag::graceful) != 0) {
        barriers_.push_back(
            {frame(FrameType::fin, counted_frames_, 0, flag::graceful), last_send_});
      }
      break;
    default:
      // The other frames are for credit, which a UCP peer does not use.
      break;
  }
  sink_->on_activity();
  return true;
}

bool UcpLink::has_due_barrier() const noexcept {
  return !barriers_.empty() && !failure_ &&
         (unfinished_.empty() || unfinished_.begin()->first > barriers_.front().last_send);
}

void UcpLink::start_due_barriers() {
  while (has_due_barrier()) {
    const FrameHeader response = barriers_.front().response;
    barriers_.pop_front();
    const SharedOperation operation = make_operation(0);
    on_completion(*operation, [this, response](const UcpOperation& completed) {
      if (completed.status() != UCS_OK) {
        fail(completed.status());
        return;
      }
      is_established_ = true;
      queue_rx_frame({response});
    });
    if (response.type == static_cast<std::uint8_t>(FrameType::fin)) {
      receive_stream();
      close(*operation, 0);
    } else {
      const ucp_request_param_t param = operation->send_params();
      ucp_worker_->track(*operation, ucp().ep_flush_nbx(endpoint_, &param));
    }
  }
}

void UcpLink::queue_rx_frame(RxFrame rx_frame) {
  rx_frames_.push_back(std::move(rx_frame));
  sink_->on_activity();
}

void UcpLink::fail(ucs_status_t status) noexcept {
  failure_ = failure_.value_or(status);
  sink_->on_activity();
}

bool UcpLink::has_rma_response() const noexcept {
  return !rma_responses_.empty() && !rma_responses_.front().operation->is_running() && !failure_;
}

std::size_t UcpLink::poll() {
  constexpr std::size_t max_per_poll = 256;
  start_due_barriers();
  for (; has_rma_response(); rma_responses_.pop_front()) {
    rx_frames_.push_back(std::move(rma_responses_.front()));
  }
  for (std::size_t kind = 0; kind < credit_due_.size(); ++kind) {
    if (const std::size_t due = std::exchange(credit_due_[kind], 0); due != 0) {
      rx_frames_.push_front(
          {frame(FrameType::credit, due, 0, flags_of(static_cast<CreditKind>(kind)))});
    }
  }
  std::size_t count = 0;
  for (; count < max_per_poll && !rx_frames_.empty(); ++count, rx_frames_.pop_front()) {
    if (!sink_->on_frame(rx_frames_.front().header, rx_frames_.front().payload)) {
      return count + 1;
    }
  }
  if (count == 0 && failure_) {
    throw error_of(*failure_, is_established_);
  }
  return count;
}

bool UcpLink::try_park(bool /*wants_room*/) {
  return !has_due_barrier() && rx_frames_.empty() && !has_rma_response() &&
         std::ranges::max(credit_due_) == 0 && !failure_;
}

}  // namespace verbline::detail::ucx
