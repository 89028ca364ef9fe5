#include "ib/completion_demux.hpp"

#include "ib/cq_poller.hpp"

namespace verbline::detail::ib {
namespace {

/// What is left keeps the descriptor readable.
constexpr int max_events_per_read = 1024;

bool is_of_queue_pair(ibv_event_type event) noexcept {
  return event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_QP_REQ_ERR ||
         event == IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_QP_LAST_WQE_REACHED ||
         event == IBV_EVENT_SQ_DRAINED;
}

}  // namespace

CompletionDemux::CompletionDemux(const IbvContext& ibv, CompletionHandler* orphans)
    : ibv_(&ibv), orphans_(orphans), channel_([&] {
        const StdioGuard guard;
        return own<decltype(channel_)>(ibv_create_comp_channel(ibv.context()),
                                       "ibv_create_comp_channel");
      }()) {
  make_nonblocking(channel_->fd);
  make_nonblocking(ibv.context()->async_fd);
}

void CompletionDemux::attach(Loop& loop) {
  notifications_.watch(loop.events(), channel_->fd, EPOLLIN, WatchKind::link);
  async_events_.watch(loop.events(), ibv_->context()->async_fd, EPOLLIN, WatchKind::link);
  loop_ = &loop;
}

void CompletionDemux::detach() noexcept {
  notifications_.unwatch();
  async_events_.unwatch();
  loop_ = nullptr;
}

void CompletionDemux::deliver(const ibv_wc& completion) {
  const auto found = handlers_.find(completion.qp_num);
  if (CompletionHandler* handler = found != handlers_.end() ? found->second : orphans_) {
    handler->on_completion(completion);
  }
}

bool CompletionDemux::read_notifications() {
  int count = 0;
  ibv_cq* queue = nullptr;
  void* cq_poller = nullptr;
  for (; count < max_events_per_read && !generation_.forked() &&
         ibv_get_cq_event(channel(), &queue, &cq_poller) == 0;
       ++count) {
    // Destroying the queue would wait for this.
    ibv_ack_cq_events(queue, 1);
    static_cast<CqPoller*>(cq_poller)->on_notification();
  }
  return count != 0;
}

bool CompletionDemux::read_async_events() {
  int count = 0;
  ibv_async_event event{};
  for (; count < max_events_per_read && !generation_.forked() &&
         ibv_get_async_event(ibv_->context(), &event) == 0;
       ++count) {
    // Once it is acknowledged, a handshake on another thread may destroy what it names.
    const ibv_event_type type = event.event_type;
    const std::uint32_t number = is_of_queue_pair(type) ? event.element.qp->qp_num : 0;
    ibv_ack_async_event(&event);
    const bool is_fatal =
        type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR;
    loop_->log().write(is_fatal || type == IBV_EVENT_PORT_ERR ? LogLevel::warning : LogLevel::debug,
                       "{} reports: {}", ibv_->port().device, ibv_event_type_str(type));
    if (const auto found = handlers_.find(number); found != handlers_.end()) {
      found->second->on_async_event(type);
    } else if (is_fatal) {
      tell_all(type);
    }
    if (type == IBV_EVENT_DEVICE_FATAL) {
      // The descriptors of a device that has been removed stay readable for ever.
      notifications_.unwatch();
      async_events_.unwatch();
    }
  }
  return count != 0;
}

void CompletionDemux::tell_all(ibv_event_type event) {
  for (const auto& [number, handler] : handlers_) {
    handler->on_async_event(event);
  }
}

}  // namespace verbline::detail::ib
