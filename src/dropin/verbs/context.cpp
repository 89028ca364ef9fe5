#include <fcntl.h>

#include <cstdlib>
#include <new>

#include "dropin/verbs/functions.hpp"
#include "dropin/verbs/verbs_qp.hpp"

// Listing, opening and closing the device, and its asynchronous events.

namespace verbline::detail::dropin {
namespace {

ibv_device** get_device_list(int* count) {
  if (count != nullptr) {
    *count = 0;
  }
  ibv_device* device = &adapter().device;
  auto** list = static_cast<ibv_device**>(std::calloc(2, sizeof(ibv_device*)));
  if (list == nullptr) {
    throw std::bad_alloc();
  }
  list[0] = device;
  if (count != nullptr) {
    *count = 1;
  }
  return list;
}

__be64 get_device_guid(ibv_device* /*device*/) { return htobe64(adapter().guid); }

void close_device(ibv_context* context) { delete &context_of(context); }

const SharedEventQueue<QueuedEvent>& async_events_of(ibv_context* context) {
  return context_of(context).events;
}

void deliver_async_event(QueuedEvent& oldest, ibv_async_event* event) {
  --oldest.source->queued_events;
  ++oldest.source->unacknowledged;
  *event = oldest.event;
}

int get_async_event(ibv_context* context, ibv_async_event* event) {
  return await_event<"ibv_get_async_event">(async_events_of, deliver_async_event, context, event);
}

void ack_async_event(ibv_async_event* event) {
  const Call call;
  if (event->event_type == IBV_EVENT_CQ_ERR) {
    --cast(event->element.cq)->unacknowledged;
  } else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
    --cast(event->element.srq)->unacknowledged;
  } else {
    --cast(event->element.qp)->unacknowledged;
  }
  Call::notify_all();
}

}  // namespace

VerbsContext::VerbsContext()
    // Programs may poll or duplicate `cmd_fd`, although it takes no commands here.
    : command_fd(Fd::open([] { return ::open("/dev/null", O_RDONLY | O_CLOEXEC); })) {
  verbs.sz = sizeof verbs;
  ibv_context& context = verbs.context;
  context.device = &adapter().device;
  context.cmd_fd = command_fd.get();
  context.async_fd = events->fd();
  context.num_comp_vectors = limit::completion_vectors;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  add_query_operations(verbs);
  add_memory_operations(verbs);
  add_cq_operations(verbs);
  add_qp_operations(verbs);
  add_post_operations(verbs);
}

VerbsContext::~VerbsContext() {
  // As the kernel does, destroy what the program has left. Each round frees more objects.
  for (bool has_destroyed = true; std::exchange(has_destroyed, false);) {
    objects.for_each([&](Object& object) {
      if (object.users == 0 && !object.generation.forked()) {
        delete &object;
        has_destroyed = true;
      }
    });
  }
}

ibv_context* open_device(ibv_device* device) {
  if (device != &adapter().device) {
    refuse(ENODEV, "the device is not from ibv_get_device_list");
  }
  return (new VerbsContext)->handle();
}

void add_context_functions(CoreApi& api) noexcept {
  api.ibv_get_device_list = entry<"ibv_get_device_list", get_device_list>;
  api.ibv_get_device_guid = get_device_guid;
  api.ibv_open_device = entry<"ibv_open_device", open_device>;
  api.ibv_close_device = entry<"ibv_close_device", close_device, OnFailure::minus_one>;
  api.ibv_get_async_event = get_async_event;
  api.ibv_ack_async_event = ack_async_event;
}

}  // namespace verbline::detail::dropin
