#include "ib/cm/cm_id.hpp"

#include <utility>

namespace verbline::detail::ib {
namespace {

constexpr int listen_backlog = 1024;

/// A listener rejects requests beyond this many, since each waiting request takes an fd.
constexpr std::size_t max_waiting_requests = 128;

/// The reject reason that means that the peer's program, and not its kernel, has rejected.
constexpr int consumer_defined_reject = 28;

void check_cm(int result, const char* function) {
  if (result != 0) {
    throw system_error(function);
  }
}

QpTransition transition_to(rdma_cm_id* id, ibv_qp_state state) {
  QpTransition transition;
  transition.attrs.qp_state = state;
  check_cm(librdmacm().init_qp_attr(id, &transition.attrs, &transition.mask), "rdma_init_qp_attr");
  return transition;
}

}  // namespace

std::uint8_t checked_private_data_size(Bytes data, std::size_t limit) {
  if (data.size() > limit) {
    throw make_error(Errc::invalid_argument, "the private data has {} bytes, and the most is {}",
                     data.size(), limit);
  }
  return static_cast<std::uint8_t>(data.size());
}

CmId::CmId(Loop& loop, OpenIds& open_ids, Owned<rdma_cm_id> request)
    : loop_(&loop),
      open_ids_(&open_ids),
      channel_([] {
        const Librdmacm& library = librdmacm();
        const StdioGuard guard;
        return own(library.create_event_channel(), "rdma_create_event_channel");
      }()),
      id_(std::move(request)) {
  make_nonblocking(channel_->fd);
  if (id_) {
    check_cm(librdmacm().migrate_id(id_.get(), channel_.get()), "rdma_migrate_id");
  } else {
    rdma_cm_id* created = nullptr;
    check_cm(librdmacm().create_id(channel_.get(), &created, nullptr, RDMA_PS_TCP),
             "rdma_create_id");
    id_.reset(created);
  }
  watch(loop.events(), channel_->fd, EPOLLIN, WatchKind::link);
  open_ids.push_back(*this);
}

rdma_cm_id* CmId::get() const {
  if (closed_because_ != nullptr) {
    throw Error(Errc::closed, closed_because_);
  }
  return id_.get();
}

void CmId::close(const char* why) noexcept {
  if (closed_because_ != nullptr) {
    return;
  }
  closed_because_ = why;
  unlink();
  unwatch();
  events_.clear();
  // The kernel sends the disconnect or the rejection for an id that is destroyed.
  id_.reset();
  channel_fd_ = CloseOnFork();
  channel_.reset();
  changed_.notify_all();
}

// Connecting

Task<> CmId::resolve(const IpAddress& server, const Port& port, std::chrono::milliseconds timeout) {
  const auto timeout_ms = static_cast<int>(timeout.count());
  sockaddr_storage storage{};
  server.store(storage);
  check_cm(
      librdmacm().resolve_addr(get(), nullptr, reinterpret_cast<sockaddr*>(&storage), timeout_ms),
      "rdma_resolve_addr");
  co_await expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  check_port(port);
  if (std::uint8_t tos = port.traffic_class; tos != 0) {
    check_cm(librdmacm().set_option(get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos),
             "rdma_set_option");
  }
  check_cm(librdmacm().resolve_route(get(), timeout_ms), "rdma_resolve_route");
  co_await expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

Task<std::vector<std::byte>> CmId::connect(rdma_conn_param params,
                                           std::vector<std::byte>* rejection) {
  check_cm(librdmacm().connect(get(), &params), "rdma_connect");
  return expect(RDMA_CM_EVENT_CONNECT_RESPONSE, rejection);
}

void CmId::establish() { check_cm(librdmacm().establish(get()), "rdma_establish"); }

IpAddress CmId::listen(const IpAddress& address) {
  sockaddr_storage storage{};
  address.store(storage);
  const StdioGuard guard;
  check_cm(librdmacm().bind_addr(get(), reinterpret_cast<sockaddr*>(&storage)), "rdma_bind_addr");
  check_cm(librdmacm().listen(get(), listen_backlog), "rdma_listen");
  return IpAddress::from(*rdma_get_local_addr(get()));
}

Task<CmId::Request> CmId::next_request() {
  Event event = co_await next_event();
  if (event.request == nullptr) {
    throw make_error(Errc::closed, "the listener has ended: {}", librdmacm().event_str(event.type));
  }
  Request request{.id = std::move(event.request), .private_data = std::move(event.private_data)};
  co_return request;
}

IpAddress CmId::peer_address() const { return IpAddress::from(*rdma_get_peer_addr(get())); }

void CmId::accept(rdma_conn_param params) {
  check_cm(librdmacm().accept(get(), &params), "rdma_accept");
}

Task<> CmId::wait_until_established() { co_await expect(RDMA_CM_EVENT_ESTABLISHED); }

void CmId::reject(Bytes data) {
  const std::uint8_t size = checked_private_data_size(data, max_reject_data);
  // rdma_reject fails if the client has given up, and then there is nothing to reject.
  if (is_open()) {
    librdmacm().reject(get(), data.data(), size);
  }
}

void CmId::check_port(const Port& port) const {
  const rdma_cm_id& id = *get();
  const char* device = libibverbs().get_device_name(id.verbs->device);
  if (port.device != device || port.number != id.port_num) {
    throw make_error(Errc::unreachable,
                     "the way to the peer leads through {}:{}, and the queue pair is on {}; see "
                     "VERBLINE_VERBS_DEVICE",
                     device, id.port_num, port.name());
  }
}

CmQpAttrs CmId::qp_attrs() const {
  return {.pkey_index = transition_to(get(), IBV_QPS_INIT).attrs.pkey_index,
          .to_rtr = transition_to(get(), IBV_QPS_RTR),
          .to_rts = transition_to(get(), IBV_QPS_RTS)};
}

// Events

bool CmId::on_event(std::uint32_t /*events*/) {
  rdma_cm_event* raw = nullptr;
  const StdioGuard guard;  // librdmacm opens a device when an event first names it.
  if (librdmacm().get_cm_event(channel_.get(), &raw) != 0) {
    return false;
  }
  Event event{.type = raw->event, .status = raw->status, .private_data = {}, .request = nullptr};
  const bool is_request = raw->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (const auto* data = static_cast<const std::byte*>(raw->param.conn.private_data)) {
    event.private_data.assign(data, data + raw->param.conn.private_data_len);
  }
  Owned<rdma_cm_id> request(is_request ? raw->id : nullptr);
  // Destroying or migrating an id blocks until its events are acknowledged.
  librdmacm().ack_cm_event(raw);
  // The only event that an unanswered request can get is that its client has given up.
  std::erase_if(events_, [](const Event& each) {
    return each.request != nullptr && !each.request->events_.empty();
  });
  try {
    if (is_request && events_.size() < max_waiting_requests) {
      event.request = std::make_unique<CmId>(*loop_, *open_ids_, std::move(request));
    }
  } catch (const Error& error) {
    loop_->log().write(LogLevel::warning, "a caller of rdma_cm is rejected: {}", error.what());
  }
  if (!is_request || event.request != nullptr) {
    dispatch(std::move(event));
  }
  return true;
}

void CmId::dispatch(Event event) {
  if (!on_lost_) {
    events_.push_back(std::move(event));
    loop_->notify(changed_);
  } else if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
    // This sends the disconnect reply that the peer waits for.
    librdmacm().disconnect(id_.get());
    on_lost_(Loss::peer_disconnected);
  } else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    on_lost_(Loss::device_removed);
  }
}

void CmId::on_connection_lost(std::function<void(Loss)> handler) {
  on_lost_ = std::move(handler);
  for (Event& event : std::exchange(events_, {})) {
    dispatch(std::move(event));
  }
}

Task<CmId::Event> CmId::next_event() {
  while (true) {
    {
      const WorkerGuard locked(*loop_);
      static_cast<void>(get());  // Throws if the id has been closed.
      if (!events_.empty()) {
        Event oldest = std::move(events_.front());
        events_.pop_front();
        co_return oldest;
      }
    }
    co_await changed_.wait("waiting for rdma_cm");
  }
}

Task<std::vector<std::byte>> CmId::expect(rdma_cm_event_type type,
                                          std::vector<std::byte>* rejection) {
  Event event = co_await next_event();
  if (event.type != type) {
    if (rejection != nullptr) {
      *rejection = event.private_data;
    }
    throw failure_of(event);
  }
  co_return std::move(event.private_data);
}

Error CmId::failure_of(const Event& event) {
  if (event.type != RDMA_CM_EVENT_REJECTED) {
    return make_error(Errc::unreachable, "{}{}", librdmacm().event_str(event.type),
                      event.status < 0 ? ": " + errno_text(-event.status) : "");
  }
  if (event.status != consumer_defined_reject) {
    return make_error(Errc::unreachable, "nobody listens there, or the peer gave up (reason {})",
                      event.status);
  }
  // Private data is padded with zeros.
  const std::string_view text = text_of(event.private_data);
  const std::string_view reason = text.substr(0, text.find_last_not_of('\0') + 1);
  return make_error(Errc::rejected, "the peer rejected the connection{}{}",
                    reason.empty() ? "" : ": ", printable(reason));
}

}  // namespace verbline::detail::ib
