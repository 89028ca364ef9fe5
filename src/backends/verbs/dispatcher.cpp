#include "backends/verbs/dispatcher.hpp"

#include "backends/verbs/pump.hpp"

namespace verbline::detail::verbs {
namespace {

/// What is left keeps the descriptor readable.
constexpr int most_events_a_read = 1024;

bool is_of_queue_pair(ibv_event_type event) noexcept {
  return event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_QP_REQ_ERR ||
         event == IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_QP_LAST_WQE_REACHED ||
         event == IBV_EVENT_SQ_DRAINED;
}

}  // namespace

Dispatcher::Dispatcher(const Adapter& adapter, Client* orphans)
    : adapter_(&adapter), orphans_(orphans), channel_([&] {
        const StdioGuard guard;
        return own<decltype(channel_)>(ibv_create_comp_channel(adapter.context()),
                                       "ibv_create_comp_channel");
      }()) {
  make_nonblocking(channel_->fd);
  make_nonblocking(adapter.context()->async_fd);
}

void Dispatcher::attach(Loop& loop) {
  notifications_.watch(loop.events(), channel_->fd, EPOLLIN, Watch::For::link);
  async_events_.watch(loop.events(), adapter_->context()->async_fd, EPOLLIN, Watch::For::link);
  loop_ = &loop;
}

void Dispatcher::detach() noexcept {
  notifications_.unwatch();
  async_events_.unwatch();
  loop_ = nullptr;
}

void Dispatcher::deliver(const ibv_wc& completion) {
  const auto found = clients_.find(completion.qp_num);
  if (Client* client = found != clients_.end() ? found->second : orphans_) {
    client->on_completion(completion);
  }
}

bool Dispatcher::read_notifications() {
  int count = 0;
  ibv_cq* queue = nullptr;
  void* pump = nullptr;
  for (; count < most_events_a_read && !origin_.forked() &&
         ibv_get_cq_event(channel(), &queue, &pump) == 0;
       ++count) {
    // Destroying the queue would wait for this.
    ibv_ack_cq_events(queue, 1);
    static_cast<Pump*>(pump)->on_notification();
  }
  return count != 0;
}

bool Dispatcher::read_async_events() {
  int count = 0;
  ibv_async_event event{};
  for (; count < most_events_a_read && !origin_.forked() &&
         ibv_get_async_event(adapter_->context(), &event) == 0;
       ++count) {
    // Once it is acknowledged, a handshake on another thread may destroy what it names.
    const ibv_event_type type = event.event_type;
    const std::uint32_t number = is_of_queue_pair(type) ? event.element.qp->qp_num : 0;
    ibv_ack_async_event(&event);
    const bool is_fatal =
        type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR;
    loop_->log().write(is_fatal || type == IBV_EVENT_PORT_ERR ? LogLevel::warning : LogLevel::debug,
                       "{} reports: {}", adapter_->port().device, ibv_event_type_str(type));
    if (const auto found = clients_.find(number); found != clients_.end()) {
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

void Dispatcher::tell_all(ibv_event_type event) {
  for (const auto& [number, client] : clients_) {
    client->on_async_event(event);
  }
}

}  // namespace verbline::detail::verbs
