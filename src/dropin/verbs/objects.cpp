#include "dropin/verbs/objects.hpp"

#include <sys/mman.h>

#include <cstddef>

#include "util/environment.hpp"

namespace verbline::detail::dropin {

Object::Object(VerbsContext& context) noexcept : owner(&context) {
  context.objects.push_back(*this);
}

void Object::check_unused() const {
  if (users != 0) {
    refuse(EBUSY, "{} other objects still use it", users);
  }
}

void EventSource::listen_to(std::uint32_t number) {
  Runtime::get().listeners()[number] = this;
  engine_number = number;
}

void EventSource::report(ibv_event_type type, decltype(ibv_async_event::element) element) {
  owner->events->push({this, {element, type}});
  ++queued_events;
}

void EventSource::stop_events() {
  if (engine_number != 0) {
    Runtime::get().listeners().erase(std::exchange(engine_number, 0));
  }
  if (std::exchange(queued_events, 0) != 0) {
    owner->events->extract_if([this](const QueuedEvent& each) { return each.source == this; });
  }
}

void EventSource::prepare_to_destroy() {
  stop_events();
  if (unacknowledged > 0) {
    adapter().settings->logger.write(
        LogLevel::info, "destroying a queue waits until {} of its events are acknowledged",
        unacknowledged);
    Call::wait_until([this] { return unacknowledged <= 0; });
  }
}

KeyedObject::KeyedObject(VerbsPd& pd) : Object(*pd.owner), domain(&pd) {
  entry.domain = pd.domain();
  Runtime::get().device().keys().insert(entry);
}

KeyedObject::~KeyedObject() { Runtime::get().device().keys().erase(entry); }

VerbsContext& context_of(ibv_context* context) {
  if (context == nullptr) {
    refuse(EINVAL, "the context is null");
  }
  auto* table = reinterpret_cast<ContextTable*>(reinterpret_cast<std::byte*>(context) -
                                                offsetof(ContextTable, verbs.context));
  auto& found = static_cast<VerbsContext&>(*table);
  if (found.generation.forked()) [[unlikely]] {
    found.events = make_event_queue<QueuedEvent>();
    found.generation = {};
    context->async_fd = found.events->fd();
  }
  return found;
}

VerbsPd& pd_of(ibv_pd* pd) {
  if (pd == nullptr) {
    refuse(EINVAL, "the protection domain is null");
  }
  context_of(pd->context);
  return *cast(pd);
}

void refuse_object(const Object* object) {
  if (object == nullptr) {
    refuse(EINVAL, "an object is null");
  }
  refuse(EBADF, "the object belongs to the parent process; a forked child must create its own");
}

void check_owner(const Object& object, const VerbsContext& context, std::string_view name) {
  if (object.owner != &context) {
    refuse(EINVAL, "{} belongs to another context", name);
  }
}

void check_ring_memory(const char* variable) {
  if (!adapter().run.is_mlx5 || text_from_environment(variable) != "HUGE") {
    return;
  }
  constexpr std::size_t huge_page = 2 * mib;
  void* page = ::mmap(nullptr, huge_page, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
  if (page == MAP_FAILED) {
    refuse(ENOMEM, "{} is HUGE, and no huge page is free", variable);
  }
  ::munmap(page, huge_page);
}

void destroy(Object* object) {
  if (object == nullptr) {
    refuse_object(object);
  }
  if (!object->generation.forked()) {
    object->check_unused();
    object->prepare_to_destroy();
    delete object;
  }
}

}  // namespace verbline::detail::dropin
