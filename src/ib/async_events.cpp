#include "ib/async_events.hpp"

#include "ib/completion_demux.hpp"

namespace verbline::detail::ib {
namespace {

bool is_qp_event(ibv_event_type type) noexcept {
  return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
         type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED ||
         type == IBV_EVENT_SQ_DRAINED;
}

/// For the failure of a CQ or an SRQ, the completion channel of the demultiplexer that it belongs
/// to. Null for any other event, and for a CQ that has no channel.
const void* channel_of(const ibv_async_event& event) noexcept {
  if (event.event_type == IBV_EVENT_CQ_ERR) {
    return event.element.cq->channel;
  }
  return event.event_type == IBV_EVENT_SRQ_ERR ? event.element.srq->srq_context : nullptr;
}

}  // namespace

AsyncEventReader::AsyncEventReader(const IbvContext& ibv) : ibv_(&ibv) {
  make_nonblocking(ibv.get()->async_fd);
}

void AsyncEventReader::subscribe(CompletionDemux& demux, Loop& loop) {
  if (subscribers_.empty() && !has_device_failed_) {
    watch(loop.events(), ibv_->get()->async_fd, EPOLLIN, WatchKind::link);
  }
  loop_ = &loop;
  subscribers_.push_back(demux);
}

void AsyncEventReader::unsubscribe(CompletionDemux& demux) noexcept {
  demux.unlink();
  if (subscribers_.empty()) {
    unwatch();
  }
}

bool AsyncEventReader::read() {
  int count = 0;
  ibv_async_event event{};
  for (; count < max_events_per_read && !subscribers_.empty() && !ibv_->is_inherited() &&
         libibverbs().get_async_event(ibv_->get(), &event) == 0;
       ++count) {
    // Once the event is acknowledged, a handshake on another thread may destroy the object that it
    // points to.
    const ibv_event_type type = event.event_type;
    const std::uint32_t qpn = is_qp_event(type) ? event.element.qp->qp_num : 0;
    const void* channel = channel_of(event);
    libibverbs().ack_async_event(&event);

    const bool is_fatal =
        type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR;
    loop_->log().write(is_fatal || type == IBV_EVENT_PORT_ERR ? LogLevel::warning : LogLevel::debug,
                       "{} reports: {}", ibv_->port().device, libibverbs().event_type_str(type));
    subscribers_.for_each([&](CompletionDemux& demux) {
      if (is_qp_event(type)) {
        demux.deliver_qp_event(qpn, type);
      } else if (is_fatal && (channel == nullptr || channel == demux.channel())) {
        demux.deliver_fatal_event(type);
      }
    });
    if (type == IBV_EVENT_DEVICE_FATAL) {
      // The fds of a device that has been removed stay readable for ever.
      has_device_failed_ = true;
      unwatch();
    }
  }
  return count != 0;
}

}  // namespace verbline::detail::ib
