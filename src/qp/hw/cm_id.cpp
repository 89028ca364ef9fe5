#include <utility>

#include "qp/hw/cm.hpp"
#include "util/errors.hpp"

// The events of one id.

namespace verbline::detail::hw {
namespace {

/// More callers than this are rejected, since each takes a file descriptor.
constexpr std::size_t max_waiting = 128;

}  // namespace

CmId::CmId(IbvDevice& device, Id caller)
    : device_(&device),
      loop_(&device.loop()),
      channel_([] {
        const StdioGuard guard;
        return own<decltype(channel_)>(rdma_create_event_channel(), "rdma_create_event_channel");
      }()),
      id_(std::move(caller)) {
  make_nonblocking(channel_->fd);
  if (rdma_cm_id* made = nullptr; !id_) {
    if (rdma_create_id(channel_.get(), &made, nullptr, RDMA_PS_TCP) != 0) {
      throw system_error("rdma_create_id");
    }
    id_.reset(made);
  } else if (rdma_migrate_id(id_.get(), channel_.get()) != 0) {
    throw system_error("rdma_migrate_id");
  }
  watch(loop_->events(), channel_->fd, EPOLLIN, WatchKind::link);
  device.cm_ids().push_back(*this);
}

rdma_cm_id* CmId::get() const {
  if (closed_because_ != nullptr) {
    throw Error(Errc::closed, closed_because_);
  }
  return id_.get();
}

bool CmId::on_event(std::uint32_t /*events*/) {
  rdma_cm_event* raw = nullptr;
  const StdioGuard guard;  // librdmacm opens a device when an event first names it.
  if (rdma_get_cm_event(channel_.get(), &raw) != 0) {
    return false;
  }
  Event event{.type = raw->event, .status = raw->status, .data = {}, .caller = nullptr};
  const bool is_request = raw->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (const auto* data = static_cast<const std::byte*>(raw->param.conn.private_data)) {
    event.data.assign(data, data + raw->param.conn.private_data_len);
  }
  Id caller(is_request ? raw->id : nullptr);
  // Destroying or moving an id waits for this.
  rdma_ack_cm_event(raw);
  // Before it is answered, a caller has no news but that it has given up.
  std::erase_if(events_, [](const Event& each) {
    return each.caller != nullptr && !each.caller->events_.empty();
  });
  try {
    if (is_request && events_.size() < max_waiting) {
      event.caller = std::make_unique<CmId>(*device_, std::move(caller));
    }
  } catch (const Error& error) {
    loop_->log().write(LogLevel::warning, "a caller of rdma_cm is rejected: {}", error.what());
  }
  if (!is_request || event.caller != nullptr) {
    take(std::move(event));
  }
  return true;
}

void CmId::take(Event event) {
  if (!queue_pair_) {
    events_.push_back(std::move(event));
    loop_->notify(changed_);
  } else if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
    // The peer waits for this answer.
    rdma_disconnect(id_.get());
    device_->report(AsyncEvent::Kind::disconnected, *queue_pair_);
    device_->find(*queue_pair_)->enter_error("its peer has disconnected");
  } else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    device_->find(*queue_pair_)->enter_error("its device has been removed");
  }
}

void CmId::report_to(std::uint32_t queue_pair) {
  queue_pair_ = queue_pair;
  for (Event& event : std::exchange(events_, {})) {
    take(std::move(event));
  }
}

Task<CmId::Event> CmId::next() {
  while (true) {
    {
      const WorkerGuard locked(*loop_);
      static_cast<void>(get());
      if (!events_.empty()) {
        Event oldest = std::move(events_.front());
        events_.pop_front();
        co_return oldest;
      }
    }
    co_await changed_.wait("waiting for rdma_cm");
  }
}

void CmId::close(const char* why) noexcept {
  if (closed_because_ != nullptr) {
    return;
  }
  closed_because_ = why;
  unlink();
  unwatch();
  events_.clear();
  // The kernel disconnects, or rejects, for an id that goes.
  id_.reset();
  channel_on_fork_ = CloseOnFork();
  channel_.reset();
  changed_.notify_all();
}

}  // namespace verbline::detail::hw
